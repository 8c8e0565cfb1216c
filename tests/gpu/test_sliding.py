"""The sliding kernels. Going backward they run only on enough work, so a small case is given many times."""

import pytest
import torch
from attention_suite.cases import Case
from attention_suite.parity import check_no_look_ahead, check_parity, on_device, oracle
from attention_suite.tools import Backend, assert_same, guarded_allocations, laid_out, with_gradients

import ma_transformer as mt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUDA, COPIES = Backend("cuda", "cuda"), 171
BIASED = {"times": "each", "segments": "each", "slopes": True, "decay": True, "segment_length": 150}
CASES = [
    Case(f"{before}_{after}-{name}", mt.Window(before, after), 333, batch=1, heads=3, **{"dim": 32} | options)
    for before, after in [(0, 0), (17, 0), (63, 0), (64, 0), (30, 34), (65, 0), (128, 0), (0, 100), (70, 58)]
    for name, options in {
        "plain": {},
        "slopes": {"slopes": True, "segments": "shared", "layouts": ("packed",) * 4},
        "decay": BIASED | {"dim": 8, "value_dim": 24},
    }.items()
]
TYPED = [(case, torch.bfloat16) for case in CASES] + [(case, torch.float16) for case in CASES[::3]]


def many_times(case, dtype, axis):
    "The results of `COPIES` copies of a case, as items of the batch or as segments of one sequence."
    tensors, options = on_device(case, dtype, "cuda")
    q, k, v, grad = map(laid_out, (torch.cat([x] * COPIES, axis) for x in tensors), case.layouts)
    for name in {"times", "segments"} & options.keys():
        options[name] = torch.cat([options[name].view(1, -1)] * COPIES, axis)
    if axis:
        copy = torch.arange(q.shape[1], device="cuda") // case.keys
        options["segments"] = options.get("segments", 0) + 100 * copy
    with guarded_allocations():
        return with_gradients(CUDA, q, k, v, case.pattern, grad=grad, **options)


@pytest.mark.parametrize("axis", [0, 1], ids=["batch", "sequence"])
@pytest.mark.parametrize(("case", "dtype"), TYPED, ids=str)
def test_every_copy_has_the_references_results(case, dtype, axis):
    (expected, _, sizes), found = oracle(case, dtype, "cuda"), many_times(case, dtype, axis)
    for name, wanted in expected.items():
        each = found[name] / COPIES if name in sizes else found[name].view(COPIES, *wanted.shape[1:])
        limit = 4 * torch.finfo(dtype).eps * max(wanted.abs().max().item(), sizes.get(name, 1.0))
        assert (each - wanted).abs().max() <= limit, name
    assert_same(many_times(case, dtype, axis), found)


@pytest.mark.parametrize(("case", "dtype"), [each for each in TYPED if each[0].pattern.before < 65], ids=str)
def test_one_copy_slides_forward(case, dtype):
    check_parity(CUDA, case, dtype)
    if case.pattern.is_causal:
        check_no_look_ahead(CUDA, case, dtype)


@pytest.mark.parametrize("before", [20, 63, 64, 65, 127])
def test_a_short_sequence_gets_the_bits_of_a_long_ones_start(before):
    q, k, v = CUDA.randn(3, 1, 300, 2, 32, dtype=torch.bfloat16)
    whole = CUDA(q, k, v, mt.Window(before))
    for length in (7, 40, 100):
        assert CUDA(*(x[:, :length] for x in (q, k, v)), mt.Window(before)).equal(whole[:, :length])


@pytest.mark.parametrize("case", [CASES[8], CASES[20]], ids=str)
def test_the_shorter_sums_of_ages_have_the_same_bits(case):
    "They are taken where no multiple of 2**44 nanoseconds lies in reach."
    (q, k, v, grad), options = on_device(case, torch.bfloat16, "cuda")
    q, k, v, grad = (torch.cat([x] * COPIES) for x in (q, k, v, grad))
    times, rates = (
        (options["times"][0] % 2**28).sort().values,
        {name: options[name] for name in ("slopes", "decay")},
    )
    expected, *shifted = (
        with_gradients(CUDA, q, k, v, case.pattern, grad=grad, times=times + origin, **rates)
        for origin in (0, 2**44 - int(times[150]), -int(times[16]))
    )
    for found in shifted:
        assert_same(found, expected)


@pytest.mark.heavy
@pytest.mark.parametrize(("case", "kernels"), [(CASES[8], 2), (CASES[18], 1)], ids=str)
def test_those_cases_reach_the_sliding_kernels(case, kernels):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("they are for Hopper")
    with torch.profiler.profile(acc_events=True) as profile:
        many_times(case, torch.bfloat16, 0)
        torch.cuda.synchronize()
    assert sum("slide_kernel" in event.key for event in profile.key_averages()) == kernels

"""The pipelined kernels. A thread block takes many pieces, so a small case is also given many times."""

import dataclasses

import pytest
import torch
from attention_suite.cases import Case
from attention_suite.parity import check_no_look_ahead, check_parity, on_device, oracle
from attention_suite.tools import Backend, assert_same, guarded_allocations, with_gradients

import ma_transformer as mt
from ma_transformer.attn.patterns import Clusters

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUDA, COPIES = Backend("cuda", "cuda"), 43
LAYOUTS = {"layouts": ("packed", "heads_first", "seq_first", "padded")}
WIDE = [
    Case("causal", mt.Causal(), 1100, batch=1, dim=128),
    Case("grouped", mt.Causal(), 1153, 300, batch=1, heads=4, kv_heads=2, dim=72, value_dim=128, **LAYOUTS),
    Case("more_queries", mt.Causal(), 1030, 1400, batch=1, heads=1, dim=128, value_dim=8),
    Case("dense", mt.Dense(), 1025, 513, batch=1, dim=96),
    Case("two_sided", mt.Window(1000, 77), 1300, batch=1, heads=1, dim=128),
    Case("window", mt.Window(17), 700, batch=1, dim=128),
]
NARROW = [
    Case("one_band", mt.Window(127), 1111, batch=1, dim=32),
    Case("one_thin_band", mt.Window(5, 3), 1111, batch=1, dim=32),
    Case("two_panels", mt.Window(200, 55), 900, 800, batch=1, dim=8, value_dim=24, **LAYOUTS),
    *(
        Case(f"clusters_of_{size}", mt.Financial(local, 203, size, 3), 1500, batch=1, dim=32)
        for local, size in [(1, 1), (150, 8), (40, 9), (40, 10), (3, 140)]
    ),
    Case("grouped_clusters", mt.Financial(400, 500, 4, 2), 1400, 777, batch=1, heads=4, kv_heads=2, dim=16),
    Case("only_clusters", Clusters(300, 5, 3), 1300, 1350, batch=1, dim=24),
    Case("broad_and_middling", mt.Financial(250, 300, 20, 2), 1500, batch=1, dim=32),
    Case("broad_clusters", mt.Financial(3, 330, 192, 2), 1237, 1300, batch=1, dim=24, value_dim=32),
    Case("one_broad_band", mt.Window(191), 1500, batch=1, dim=32),
    Case(
        "one_middling_band", mt.Window(140, 50), 1300, 1100, batch=1, heads=4, kv_heads=2, dim=16, **LAYOUTS
    ),
]
BROAD = NARROW[-4]
TYPED = [(case, torch.bfloat16) for case in WIDE + NARROW] + [(case, torch.float16) for case in WIDE]
each_case = pytest.mark.parametrize(("case", "dtype"), TYPED, ids=str)
each_width = pytest.mark.parametrize("case", [WIDE[0], NARROW[4], BROAD], ids=str)


def copies_of(case, dtype):
    return [torch.cat([x] * COPIES) for x in on_device(case, dtype, "cuda")[0]]


def results(case, q, k, v, grad):
    with guarded_allocations():
        return with_gradients(CUDA, q, k, v, case.pattern, grad=grad)


@each_case
def test_one_copy(case, dtype):
    check_parity(CUDA, case, dtype)
    if case.pattern.is_causal:
        check_no_look_ahead(CUDA, case, dtype)


@each_case
def test_every_copy_has_the_references_results(case, dtype):
    found = results(case, *copies_of(case, dtype))
    for name, wanted in oracle(case, dtype, "cuda")[0].items():
        assert (found[name] - wanted).abs().max() <= 4 * torch.finfo(dtype).eps * wanted.abs().max(), name
        assert (found[name] == found[name][0]).all(), name


def test_sequences_that_sections_do_not_share_evenly():
    "A section holds at most 119 of these, so the second of two lacks one."
    case = dataclasses.replace(WIDE[0], heads=1)
    tensors = on_device(case, torch.bfloat16, "cuda")[0]
    expected, found = results(case, *tensors), results(case, *(torch.cat([x] * 121) for x in tensors))
    assert_same(found, {name: x.expand(121, -1, -1, -1) for name, x in expected.items()})


def test_pieces_from_a_counter_have_the_bits_of_those_taken_in_turn():
    "Narrow heads take the counter from 16 pieces for each multiprocessor."
    tensors = copies_of(BROAD, torch.bfloat16)
    tensors[0][::3, 5::700] *= 100  # so that some pieces come again
    expected, found = results(BROAD, *tensors), results(BROAD, *(torch.cat([x] * 5) for x in tensors))
    assert_same(found, {name: torch.cat([x] * 5) for name, x in expected.items()})


@each_width
@pytest.mark.parametrize("shift", [200, 2000])
def test_pieces_that_come_again_change_no_other_row(case, shift):
    q, k, v, grad = copies_of(case, torch.bfloat16)
    k[..., 0], q[..., 0] = 1, 0  # q[..., 0] now shifts a whole row of scores, and leaves its weights
    expected = results(case, q, k, v, grad)
    chosen = torch.rand(q.shape[:3], generator=torch.Generator().manual_seed(0)).cuda()
    q[..., 0] = shift * case.dim**0.5 * ((chosen < 0.002).int() - (chosen > 0.998).int())
    actual, ordinary = results(case, q, k, v, grad), q[..., 0] == 0
    for name in ("out", "dq"):
        assert torch.equal(actual[name][ordinary], expected[name][ordinary]), name
    assert_same({name: actual[name] for name in ("out", "dq", "dv")}, expected, exact=False)


@pytest.mark.parametrize("case", [WIDE[0], *NARROW[3:5], *NARROW[-4:]], ids=str)
def test_what_another_item_left_in_a_slot_does_no_harm(case):
    tensors = copies_of(case, torch.bfloat16)
    expected = results(case, *tensors)
    for x in tensors:
        x[::2] = torch.nan
    for name, x in results(case, *tensors).items():
        assert torch.equal(x[1::2], expected[name][1::2]), name


@each_width
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_broadcast_inputs_give_the_bits_of_their_copies(case, axis):
    tensors = copies_of(case, torch.bfloat16)
    for which in range(4):
        given = [x.narrow(axis, 0, 1).expand_as(x) if n == which else x for n, x in enumerate(tensors)]
        leaves = [x.detach().requires_grad_() for x in given[:3]]
        out = CUDA(*leaves, case.pattern)
        found = dict(
            zip(("out", "dq", "dk", "dv"), (out, *torch.autograd.grad(out, leaves, given[3])), strict=True)
        )
        assert_same(found, results(case, *(x.contiguous() for x in given)))


@pytest.mark.parametrize(
    ("pattern", "dim"),
    [
        *((pattern, 32) for pattern in (mt.Window(127), mt.Window(255), mt.Financial())),
        *((pattern, 32) for pattern in (mt.Financial(150, 203, 8, 3), mt.Financial(8, 1000, 8, 3))),
        *((pattern, 128) for pattern in (mt.Causal(), mt.Financial())),
    ],
    ids=str,
)
def test_a_short_sequence_gets_the_bits_of_a_long_ones_start(pattern, dim):
    "The batch is large, since a last bit of a sum seldom outlasts the rounding."
    q, k, v = CUDA.randn(3, 200, 1500, 2, dim, dtype=torch.bfloat16)
    whole = CUDA(q, k, v, pattern)
    for length in (1, 100, 700, 800, 900):
        assert CUDA(*(x[:, :length] for x in (q, k, v)), pattern).equal(whole[:, :length])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("pattern", "dim"),
    [(mt.Financial(1, 203, 1, 3), 32), (mt.Financial(8, 203, 8, 6), 32), (mt.Window(17), 128)],
    ids=str,
)
def test_a_slot_is_not_refilled_while_it_is_read(pattern, dim):
    "Thin bands turn the ring fastest. A copy that came too early would change some bits, in some runs."
    q, k, v, grad = CUDA.randn(4, 12800 // dim, 1500, 2, dim, dtype=torch.bfloat16)
    first = with_gradients(CUDA, q, k, v, pattern, grad=grad)
    for _ in range(20):
        again = with_gradients(CUDA, q, k, v, pattern, grad=grad)
        assert all(torch.equal(again[name], x) for name, x in first.items())


@pytest.mark.heavy
def test_a_graph_hands_out_the_pieces_anew_at_each_replay():
    case = WIDE[0]
    tensors, graph = copies_of(case, torch.bfloat16)[:3], torch.cuda.CUDAGraph()
    CUDA(*tensors, case.pattern)
    with torch.cuda.graph(graph):
        out = CUDA(*tensors, case.pattern)
    for seed in (1, 2):
        for x, fresh in zip(
            tensors, copies_of(dataclasses.replace(case, seed=seed), torch.bfloat16), strict=False
        ):
            x.copy_(fresh)
        graph.replay()
        assert torch.equal(out, CUDA(*tensors, case.pattern))


@pytest.mark.heavy
def test_those_cases_reach_the_pipelined_kernels():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("they are for Hopper")
    with torch.profiler.profile(acc_events=True) as profile:
        for case in WIDE + NARROW:
            results(case, *copies_of(case, torch.bfloat16))
        torch.cuda.synchronize()
    calls = sum(event.count for event in profile.key_averages() if "piped_kernel" in event.key)
    # All but the gradients of the first three narrow cases, whose single band is too narrow or too broad.
    assert calls == 3 * len(WIDE + NARROW) - 2 * 3

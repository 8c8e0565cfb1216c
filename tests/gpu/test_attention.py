"""The attention suite on the CUDA kernels, and what only a GPU can show."""

import dataclasses

import pytest
import torch
from attention_suite import cases
from attention_suite.edge_cases import EdgeCases
from attention_suite.manners import Manners, every_option, more_options
from attention_suite.options import Options
from attention_suite.parity import check_no_look_ahead, check_parity
from attention_suite.tools import DTYPES, Backend, assert_same, with_gradients

import ma_transformer as mt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUDA, TORCH = Backend("cuda", "cuda"), Backend("torch", "cuda")
NAMES = ("bf16", "fp16", "fp32")
each_dtype = pytest.mark.parametrize("dtype", [pytest.param(DTYPES[name], id=name) for name in NAMES])

TABLE = [
    dataclasses.replace(case, dim=32) if case.dim == 16 and n % 4 < 2 else case
    for n, case in enumerate(cases.table(keys=450, unit=24))
]
EVERY_OPTION = {"times": "each", "segments": "each", "slopes": True, "decay": True, "segment_length": 500}
MORE_OPTIONS = {
    "key_mask": "holes",
    "query_times": "each",
    "dropout": 0.2,
    "softcap": 2.0,
    "return_lse": True,
}
LONG = [
    cases.Case(f"{name}-dim_{dim}", cases.patterns(keys, 64)[name], keys, batch=1, dim=dim, **options)
    for name, keys, dim, options in [
        ("window", 1500, 32, {"heads": 4}),
        ("window", 1500, 64, {"slopes": True}),
        ("causal", 1281, 64, {}),
        ("causal", 700, 128, {"kv_heads": 1}),
        ("dense", 513, 256, {"heads": 1}),
        ("dilated", 1500, 32, {}),
        ("timed", 1500, 32, {"times": "each", "decay": True}),
        ("financial", 1500, 64, {}),
        ("bigbird", 1025, 64, EVERY_OPTION),
        ("timed_union", 1100, 128, EVERY_OPTION),
        ("timed_union", 600, 256, EVERY_OPTION),
        *(("window", 900, dim, EVERY_OPTION | MORE_OPTIONS) for dim in (32, 64, 128, 256)),
        *(("causal", 4100, dim, {"queries": 1, "heads": 8, "kv_heads": 2}) for dim in (24, 72, 128, 256)),
        *(("dense", 2500, dim, {"queries": 70, "key_mask": "left"}) for dim in (32, 64)),
    ]
]


@pytest.fixture
def backend():
    return CUDA


@pytest.fixture(autouse=True)
def _faults_surface_in_the_test_that_made_them():
    yield
    torch.cuda.synchronize()


class TestEdgeCases(EdgeCases):
    pass


class TestOptions(Options):
    pass


class TestManners(Manners):
    pass


@each_dtype
@pytest.mark.parametrize("case", TABLE + LONG, ids=str)
def test_table(case, dtype):
    check_parity(CUDA, case, dtype)


@pytest.mark.parametrize("seed", range(150))
def test_random_cases(seed):
    dims = (1, 5, 8, 16, 24, 32, 32, 64, 64, 72, 128, 160, 256)
    check_parity(CUDA, cases.random_case(seed, 700 if seed % 4 == 0 else 200, dims), DTYPES[NAMES[seed % 3]])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bf16", "fp32"])
@pytest.mark.parametrize("case", [case for case in TABLE + LONG if case.pattern.is_causal], ids=str)
def test_no_look_ahead(case, dtype):
    check_no_look_ahead(CUDA, case, dtype)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case", [case for case in cases.table(150, 8) if case.name.endswith("options")], ids=str
)
def test_the_torch_back_end(case):
    check_parity(TORCH, case, torch.float32)


@pytest.mark.parametrize("dim", [32, 64, 128])
@pytest.mark.parametrize(
    "pattern", [mt.Window(50), mt.Window(100), mt.Window(400), mt.Financial(40, 90, 4, 3)], ids=repr
)
def test_rows_of_extreme_scores_among_ordinary_ones(pattern, dim):
    q, k, v, grad = CUDA.randn(4, 1, 700, 2, dim, dtype=torch.bfloat16)
    k[..., 0] = 1  # so that q[..., 0] shifts a whole row of scores, which leaves its weights as they were
    q[..., 0] = 0
    expected = with_gradients(CUDA, q, k, v, pattern, grad=grad)
    shifts = CUDA.tensor([-300, -50, -40, 40, 60, 70, 100, 300]).repeat(3) * dim**0.5
    q[0, 5::29, 0, 0] = shifts
    actual = with_gradients(CUDA, q, k, v, pattern, grad=grad)
    ordinary = q[..., 0] == 0
    assert torch.equal(actual["out"][ordinary], expected["out"][ordinary])
    assert_same({name: actual[name] for name in ("out", "dq", "dv")}, expected, exact=False)


@pytest.mark.parametrize("reach", [255, 256, 257, 300])
@pytest.mark.parametrize("start", [511, 512, 513, 767, 768])
def test_a_segments_start_is_found_from_as_far_as_a_window_reaches(reach, start):
    q, k, v, grad = CUDA.randn(4, 1, 1400, 1, 16)
    pattern, segments = mt.Window(reach, reach), (torch.arange(1400, device="cuda") >= start).long()
    parts = [
        with_gradients(CUDA, q[:, rows], k[:, rows], v[:, rows], pattern, grad=grad[:, rows])
        for rows in (slice(start), slice(start, None))
    ]
    apart = {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}
    assert_same(with_gradients(CUDA, q, k, v, pattern, grad=grad, segments=segments), apart, exact=False)


@pytest.mark.heavy
def test_a_sequence_beyond_the_grid_limit():
    """Each of two long segments starts as it would alone."""
    half = 65536 * 64 + 5
    tensors = torch.randn(4, 2, half, 1, 8, dtype=torch.bfloat16, device="cuda")
    options = {"slopes": CUDA.tensor([0.1])}
    expected = with_gradients(
        CUDA, *tensors[:3, :, :1000], mt.Window(9), grad=tensors[3, :, :1000], **options
    )
    tensors[3, :, 1000:] = 0
    q, k, v, grad = tensors.view(4, 1, -1, 1, 8)
    segments = torch.arange(2 * half, device="cuda") // half
    actual = with_gradients(CUDA, q, k, v, mt.Window(9), grad=grad, segments=segments, **options)
    dslopes = actual.pop("dslopes")
    assert_same({name: x.view(2, half, 1, 8)[:, :1000] for name, x in actual.items()}, expected, exact=False)
    torch.testing.assert_close(dslopes, expected["dslopes"], rtol=0.02, atol=2)


def test_auto_takes_the_kernels_and_warns_when_it_cannot():
    x = CUDA.randn(1, 9, 2, 16)
    mt.attention(x, x, x)
    assert mt.last_backend() == "cuda" and mt.backends()["cuda"]["available"]
    with pytest.warns(UserWarning, match="float64"):
        out = mt.attention(*[x.double()] * 3)
    assert mt.last_backend() == "torch"
    torch.testing.assert_close(out, mt.reference_attention(*[x.double()] * 3))
    with pytest.raises(RuntimeError, match="float64"):
        CUDA(*[x.double()] * 3)
    with pytest.raises(ValueError, match="tensors are on cuda"):
        mt.attention(x, x, x, backend="cpu")


@pytest.mark.parametrize("name", ["q", "k", "v", "times", "segments", "slopes", "decay"])
def test_mixed_devices_raise(name):
    arguments = dict(zip("qkv", CUDA.randn(3, 1, 9, 2, 16), strict=True)) | every_option(CUDA, 9)
    with pytest.raises(ValueError, match=rf"\b{name} is on cpu"):
        mt.attention(**arguments | {name: arguments[name].cpu()})


def test_work_is_queued_on_the_current_stream():
    q, k, v = CUDA.ramp(200, dtype=torch.bfloat16)
    pattern, options = mt.BigBird(4, block=16) | mt.TimeWindow("1s"), every_option(CUDA, 200, heads=1)
    with_gradients(CUDA, q, k, v, pattern, **options)  # loading a kernel for the first time may wait
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        out = CUDA(q, k, v.fill_(1), pattern, **options)
        side.synchronize()
        torch.testing.assert_close(out.cpu(), torch.ones(out.shape, dtype=out.dtype))


@pytest.mark.heavy
def test_no_call_waits_for_the_gpu():
    problem = (*CUDA.ramp(200, dtype=torch.bfloat16), mt.BigBird(4, block=16) | mt.TimeWindow("1s"))
    options = every_option(CUDA, 200, heads=1) | more_options(CUDA, 200, 200)
    with_gradients(CUDA, *problem, **options)  # loading a kernel for the first time may wait
    torch.cuda._sleep(1_000_000_000)
    slept = torch.cuda.current_stream().record_event()
    with_gradients(CUDA, *problem, **options)
    assert not slept.query()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_device_that_is_not_current():
    q, k, v = Backend("cuda", "cuda:1").ramp(200)
    result = with_gradients(CUDA, q, k, v.fill_(1), mt.Causal())
    torch.testing.assert_close(result["out"], v)
    assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="k is on cuda:0"):
        CUDA(q, k.to("cuda:0"), v)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["window", "timed_union", "bigbird", "layout"])
def test_cuda_graph_capture(name):
    pattern, options = cases.patterns(300, 16)[name], every_option(CUDA, 300)
    tensors = CUDA.randn(3, 2, 300, 2, 32, dtype=torch.bfloat16)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        with_gradients(CUDA, *tensors, pattern, **options)
    with torch.cuda.graph(graph, stream=side):
        captured = with_gradients(CUDA, *tensors, pattern, **options)
    tensors.copy_(CUDA.randn(*tensors.shape, seed=1))
    options["times"] //= 7
    with_gradients(
        CUDA, *tensors[:, :, :150], mt.BigBird(1, block=8, seed=9)
    )  # reuses any host memory let go
    graph.replay()
    assert_same(captured, with_gradients(CUDA, *tensors, pattern, **options))


@pytest.mark.heavy
def test_dropout_draws_anew_at_each_replay():
    q, k = CUDA.randn(2, 1, 32, 1, 32)
    identity = CUDA.tensor(torch.eye(32))[None, :, None]
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        with_gradients(CUDA, q, k, identity, dropout=0.5)
    with torch.cuda.graph(graph, stream=side):
        captured = with_gradients(CUDA, q, k, identity, dropout=0.5)
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(captured["out"] != 0)
        torch.testing.assert_close(captured["dv"][0, :, 0, 0], captured["out"][0, :, 0].sum(dim=0))
    assert not torch.equal(*masks)


@pytest.mark.heavy
def test_a_layer_decodes_through_its_cache():
    layer = mt.MultiheadAttention(128, 4, mt.Window(200) | mt.TimeWindow(500), kv_heads=2).cuda()
    x, times, cache = CUDA.randn(2, 600, 128), CUDA.tensor(torch.arange(600) * 2), mt.KeyValueCache()
    with torch.no_grad():
        steps = [layer(x[:, n, None], cache=cache, times=times[n, None]) for n in range(600)]
        torch.testing.assert_close(torch.cat(steps, dim=1), layer(x, times=times))
    assert len(cache) < 520

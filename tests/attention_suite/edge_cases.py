"""Inputs that have broken other attention kernels, with answers worked out by hand."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ma_transformer as mt
from attention_suite.tools import (
    DTYPES,
    LAYOUTS,
    assert_by_position,
    assert_same,
    guarded_allocations,
    laid_out,
    with_gradients,
)

TIMES = [0, 0, 1, 5, 6, 100]
TIMED = [1, 1.5, 2, 2.5, 4, 6], [25 / 12, 13 / 12, 11 / 12, 7 / 12, 1 / 3, 1]
HALVING = [1, 5 / 3, 17 / 7], [31 / 21, 20 / 21, 4 / 7]
TODAY = 1_700_000_000 * 10**9

RAMPS = {  # pattern, options, out, dV
    "window": (mt.Window(2), {}, [1, 1.5, 2, 3, 4, 5], [11 / 6, 7 / 6, 1, 1, 2 / 3, 1 / 3]),
    "two_sided": (mt.Window(1, 1), {}, [1.5, 2, 3, 4, 5, 5.5], [5 / 6, 7 / 6, 1, 1, 7 / 6, 5 / 6]),
    "dilated": (mt.Dilated(2, 2), {}, [1, 2, 2, 3, 3, 4], [11 / 6, 11 / 6, 5 / 6, 5 / 6, 1 / 3, 1 / 3]),
    "global_key_counts_once": (
        (mt.Window(1) | mt.Global(1)) & mt.Causal(),
        {},
        [1, 1.5, 2, 8 / 3, 10 / 3, 4],
        [17 / 6, 5 / 6, 2 / 3, 2 / 3, 2 / 3, 1 / 3],
    ),
    "time_window": (mt.TimeWindow(5), {"times": TIMES}, *TIMED),
    "time_window_today": (mt.TimeWindow(5), {"times": [TODAY + t for t in TIMES]}, *TIMED),
    "time_window_before_1970": (mt.TimeWindow(5), {"times": [t - 2**63 for t in TIMES]}, *TIMED),
    "longest_time_window": (
        mt.TimeWindow(2**63 - 1),
        {"times": [-(2**63), -2, 2**63 - 3]},
        [1, 1.5, 2.5],
        [1.5, 1, 0.5],
    ),
    "segments": (
        mt.Causal(),
        {"segments": [0, 0, 1, 1, 1]},
        [1, 1.5, 3, 3.5, 4],
        [1.5, 0.5, 11 / 6, 5 / 6, 1 / 3],
    ),
    "segments_of_one_tick": (mt.Dense(), {"segments": [4, 90, 90, 4, -7]}, [1, 2.5, 2.5, 4, 5], [1] * 5),
    "positions_restart": (
        mt.Global(1) & mt.Causal(),
        {"segments": [0, 0, 1, 1, 1]},
        [1, 1, 3, 3, 3],
        [2, 0, 3, 0, 0],
    ),
    "times_restart": (
        mt.TimeWindow(1),
        {"times": [7, 8, 0, 1, 2], "segments": [0, 0, 1, 1, 1]},
        [1, 1.5, 3, 3.5, 4.5],
        [1.5, 0.5, 1.5, 1, 0.5],
    ),
    "slopes": (mt.Causal(), {"slopes": [math.log(2)]}, *HALVING),
    "decay_by_nanoseconds": (
        mt.Causal(),
        {"times": [TODAY + 1, TODAY + 2, TODAY + 3], "decay": [1e9 * math.log(2)]},
        *HALVING,
    ),
    "decay_by_days": (
        mt.Causal(),
        {"times": [TODAY + n * 86_400 * 10**9 for n in range(3)], "decay": [math.log(2) / 86_400]},
        *HALVING,
    ),
}

each_dtype = pytest.mark.parametrize(
    "dtype", [pytest.param(DTYPES[n], id=n) for n in ("fp32", "bf16", "fp16")]
)


class EdgeCases:
    @each_dtype
    @pytest.mark.parametrize("name", RAMPS)
    def test_ramp(self, backend, name, dtype):
        pattern, options, out, dv = RAMPS[name]
        options = {key: backend.tensor(values) for key, values in options.items()}
        result = with_gradients(backend, *backend.ramp(len(out), dtype=dtype), pattern, **options)
        assert_by_position(result["out"], out)
        assert_by_position(result["dv"], dv, "dv")

    @each_dtype
    def test_a_row_with_no_visible_key_gives_zeros(self, backend, dtype):
        result = with_gradients(backend, *backend.ramp(5, 2, dtype), mt.Causal())
        assert_by_position(result["out"], [0, 0, 0, 1, 1.5])
        assert_by_position(result["dv"], [1.5, 0.5], "dv")
        assert not result["dq"].any() and not result["dk"].any()
        assert_by_position(backend(*backend.ramp(2, 5, dtype), mt.Causal()), [2.5, 3])

    @each_dtype
    def test_extreme_windows(self, backend, dtype):
        q, k, v, grad = backend.randn(4, 2, 70, 2, 16, dtype=dtype)
        assert torch.equal(backend(q, k, v, mt.Window(0)), v)
        causal = with_gradients(backend, q, k, v, mt.Causal(), grad=grad)
        for before in (69, 70, 2**31 - 1, 2**63 - 1):
            for pattern in (
                mt.Window(before),
                mt.Dilated(before, 1),
                mt.Financial(before, before, before, before),
            ):
                assert_same(with_gradients(backend, q, k, v, pattern, grad=grad), causal, exact=False)
        assert torch.equal(backend(q, k, v, mt.Dilated(2**63 - 1, 2**63 - 1)), v)
        with pytest.raises(ValueError, match="before"):
            backend(q, k, v, mt.Window(-5))

    @pytest.mark.heavy
    def test_offsets_beyond_32_bits(self, backend):
        compact = list(backend.randn(4, 1, 3, 1, 16, dtype=torch.bfloat16))
        expected = with_gradients(backend, *compact[:3], mt.Causal(), grad=compact[3])
        memory = torch.empty(
            2**31 + 64, dtype=torch.bfloat16, device=backend.device
        )  # three pages are touched
        for n in range(4):
            tensors = compact.copy()
            tensors[n] = memory.as_strided((1, 3, 1, 16), (0, 2**30, 16, 1)).copy_(compact[n])
            assert_same(
                with_gradients(backend, *tensors[:3], mt.Causal(), grad=tensors[3]), expected, exact=False
            )

    @each_dtype
    def test_any_strides(self, backend, dtype):
        tensors = backend.randn(4, 2, 37, 3, 16, dtype=dtype)
        expected = with_gradients(backend, *tensors[:3], mt.Window(9), grad=tensors[3])
        for first in range(len(LAYOUTS)):  # each tensor has a layout of its own, and meets them all
            q, k, v, grad = (laid_out(x, LAYOUTS[(first + n) % len(LAYOUTS)]) for n, x in enumerate(tensors))
            assert_same(with_gradients(backend, q, k, v, mt.Window(9), grad=grad), expected, exact=False)

    def test_strided_times_segments_and_rates(self, backend):
        q, k, v = backend.randn(3, 2, 40, 2, 16)
        options = {
            "times": backend.tensor(torch.arange(240).view(40, 6) ** 2).T[::3],
            "segments": backend.tensor(torch.arange(80) // 34, torch.int32)[::2].expand(2, 40),
            "slopes": backend.tensor([0.1, 9, 0.2, 9])[::2],
            "decay": backend.tensor([1e4], torch.float64).expand(2),
        }
        compact = {name: x.contiguous() for name, x in options.items()}
        pattern = mt.TimeWindow(9000)
        assert_same(*(with_gradients(backend, q, k, v, pattern, **given) for given in (options, compact)))

    @each_dtype
    def test_zero_strides(self, backend, dtype):
        q = backend.randn(3, 33, 2, 16, dtype=dtype)
        k, v = (x.expand(q.shape) for x in backend.randn(2, 1, 33, 1, 16, dtype=dtype, seed=1))
        expected = with_gradients(backend, q, k.contiguous(), v.contiguous(), mt.Causal())
        ones = q.new_ones(()).expand(q.shape)  # what out.sum().backward() sends
        assert_same(with_gradients(backend, q, k, v, mt.Causal(), grad=ones), expected, exact=False)

    @each_dtype
    @pytest.mark.parametrize("dim", [1, 3, 16, 20, 100])
    def test_misaligned_pointers(self, backend, dim, dtype):
        tensors = [x.clone() for x in backend.randn(4, 2, 19, 2, dim, dtype=dtype)]
        expected = with_gradients(backend, *tensors[:3], mt.Causal(), grad=tensors[3])
        for offset in (1, 2, 3):
            q, k, v, grad = (laid_out(x, f"offset_{offset}") for x in tensors)
            assert_same(with_gradients(backend, q, k, v, mt.Causal(), grad=grad), expected, exact=False)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["fp32", "fp16"])
    @pytest.mark.parametrize("seq", [1, 15, 16, 17, 63, 65, 127, 129, 1025])
    def test_ragged_lengths_under_a_steep_slope(self, backend, seq, dtype):
        q, k, v, grad = backend.randn(4, 1, seq, 2, 8, dtype=dtype)
        slopes, pattern = backend.tensor([1.0, 8.0]), mt.Window(70, 3) | (mt.Global(1) & mt.Causal())
        with guarded_allocations():
            actual = with_gradients(backend, q, k, v, pattern, grad=grad, slopes=slopes)
        q, k, v, grad, slopes = (x.double() for x in (q, k, v, grad, slopes))
        expected = with_gradients(mt.reference_attention, q, k, v, pattern, grad=grad, slopes=slopes)
        tolerance = 1e-4 if dtype == torch.float32 else 0.01 * seq**0.5
        torch.testing.assert_close(
            actual.pop("dslopes").double(), expected["dslopes"], rtol=1e-4, atol=tolerance
        )
        assert_same(actual, expected, exact=False)

    @each_dtype
    @pytest.mark.parametrize(("size", "rtol"), [(3, 0), (200, 0.01)])
    def test_very_negative_logits(self, backend, size, rtol, dtype):
        q, k, v = backend.ramp(3, dtype=dtype)
        result = with_gradients(backend, q + size, k - size, v)
        assert_by_position(result["out"], [2, 2, 2])
        assert_by_position(result["dq"], [0, 0, 0], "dq", atol=1e-4 * size)
        assert_by_position(result["dk"], [-4 * size, 0, 4 * size], "dk", rtol=rtol, atol=1e-4 * size)
        assert_by_position(result["dv"], [1, 1, 1], "dv", rtol=rtol)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
    @pytest.mark.parametrize("scale", [None, 0.3])
    @pytest.mark.parametrize("dim", [64, 128])
    def test_huge_logits(self, backend, dtype, scale, dim):
        x = torch.full((1, 1, 1, dim), 133120.0, dtype=dtype, device=backend.device)
        result = with_gradients(backend, x, x, x, scale=scale)
        assert torch.equal(result["out"], x)
        assert_by_position(result["dv"], [1], "dv")
        assert result["dq"].isfinite().all() and result["dk"].isfinite().all()

    @each_dtype
    def test_nan_in_unused_cache_slots(self, backend, dtype):
        q, *filled = backend.ramp(3, dtype=dtype)
        for start in (0, 30, 61):
            k, v = (q.new_full((1, 64, 1, 16), torch.nan)[:, start : start + 3].copy_(x) for x in filled)
            result = with_gradients(backend, q, k, v, mt.Causal())
            assert_by_position(result["out"], [1, 1.5, 2])
            assert all(x.isfinite().all() for x in result.values())

    @each_dtype
    @pytest.mark.parametrize("poison", [torch.nan, torch.inf])
    def test_nan_in_a_hidden_key(self, backend, poison, dtype):
        q, k, v = backend.randn(3, 1, 8, 1, 16, dtype=dtype)
        clean = backend(q, k, v, mt.Window(2))
        k[:, 3] = poison
        out = backend(q, k, v, mt.Window(2))
        assert (out != clean).flatten(2).any(dim=2).nonzero()[:, 1].tolist() == [3, 4, 5]

    @each_dtype
    def test_backward_is_deterministic(self, backend, dtype):
        q, grad = backend.randn(2, 1, 1024, 4, 16, dtype=dtype)
        k, v = backend.randn(2, 1, 1024, 2, 16, dtype=dtype, seed=1)
        options = {"slopes": backend.tensor([0.1, 0.01, 0.001, 0]), "decay": backend.tensor([1.0, 2, 3, 4])}
        options |= {"times": backend.tensor(torch.arange(1024) ** 2), "grad": grad}
        threads, runs = torch.get_num_threads(), []
        try:
            for run in range(2 if backend.name == "torch" or dtype == torch.float16 else 20):
                if backend.name == "cpu":
                    torch.set_num_threads(1 + run % 3)
                runs.append(with_gradients(backend, q, k, v, mt.Longformer(20, 4), **options))
        finally:
            torch.set_num_threads(threads)
        for result in runs[1:]:
            assert_same(result, runs[0])

    @each_dtype
    @pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 4, 4), (2, 0, 4), (2, 4, 0), (2, 0, 0)])
    def test_empty_axes(self, backend, batch, queries, keys, dtype):
        q, (k, v) = (
            backend.randn(batch, queries, 2, 16, dtype=dtype),
            backend.randn(2, batch, keys, 2, 16, dtype=dtype),
        )
        options = {"slopes": backend.tensor([1.0, 2])}
        if queries <= keys:
            ticks = backend.tensor(torch.arange(keys))
            options |= {"times": ticks, "segments": ticks.expand(batch, keys), "decay": options["slopes"]}
        for attend in (backend, mt.reference_attention):
            for pattern in (mt.Dense(), mt.BigBird(1) | mt.Dilated(2, 2)):
                with guarded_allocations():
                    result = with_gradients(attend, q, k, v, pattern, **options)
                assert [result[name].shape for name in ("out", "dq", "dk", "dv")] == [
                    x.shape for x in (q, q, k, v)
                ]
                assert not any(x.any() for x in result.values())

    @each_dtype
    def test_unused_keys_get_exact_zeros(self, backend, dtype):
        q, (k, v) = (
            backend.randn(2, 3, 2, 16, dtype=dtype),
            backend.randn(2, 2, 300, 2, 16, dtype=dtype, seed=1),
        )
        with guarded_allocations():
            result = with_gradients(backend, q, k, v, mt.Window(4))
            nothing = with_gradients(backend, q, k, v, mt.Global(0))
        assert (
            not result["dk"][:, :293].any()
            and not result["dv"][:, :293].any()
            and result["dv"][:, 293:].all()
        )
        assert not any(x.any() for x in nothing.values())

    @pytest.mark.heavy
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
    def test_a_batch_beyond_the_grid_limit(self, backend, dtype):
        result = with_gradients(backend, *backend.ramp(2, dtype=dtype, batch=65537), mt.Causal())
        assert_by_position(result["out"][::8192], [1, 1.5])
        assert_by_position(result["dv"][::8192], [1.5, 0.5], "dv")

    def test_four_python_threads_at_once(self, backend):
        problems = [(*backend.randn(3, 1, 300, 2, 16, seed=n), mt.Window(20 + n)) for n in range(4)] * 2
        expected = [with_gradients(backend, *problem) for problem in problems]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda problem: with_gradients(backend, *problem), problems))
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted, exact=backend.name != "torch")

    @each_dtype
    def test_grouped_queries_share_neighbouring_heads(self, backend, dtype):
        q = backend.randn(1, 5, 4, 16, dtype=dtype)
        v = backend.tensor([10, 20], dtype)[:, None].expand(1, 5, 2, 16)
        assert_by_position(backend(q, q[:, :, :2], v, mt.Causal()).transpose(1, 2), [10, 10, 20, 20])

    def test_lazy_signs_and_lazy_zeros(self, backend):
        tensors = backend.randn(4, 1, 9, 2, 16)
        q, k, v, grad = (torch.complex(x, -x).conj().imag for x in tensors)
        slopes = torch.complex(*backend.tensor([[0.0], [-0.5]])).conj().imag
        assert q.is_neg() and slopes.is_neg()
        expected = with_gradients(backend, *tensors[:3], grad=tensors[3], slopes=backend.tensor([0.5, 0.5]))
        assert_same(
            with_gradients(backend, q, k, v, grad=grad, slopes=slopes.expand(2)), expected, exact=False
        )
        assert_by_position(
            backend(*backend.ramp(2), mt.Causal(), slopes=slopes), [1, 1 + 1 / (1 + math.exp(-0.5))]
        )
        zeros = torch._efficientzerotensor((1, 3, 1, 16), device=backend.device)
        assert_by_position(backend(zeros, zeros, backend.ramp(3)[2], mt.Causal()), [1, 1.5, 2])

    def test_unsorted_times(self, backend):
        q, k, v = backend.randn(3, 2, 300, 1, 16)
        times = backend.tensor(
            torch.randint(-(2**62), 2**62, (2, 300), generator=torch.Generator().manual_seed(0))
        )
        if backend.name == "cuda":  # not checked there, but nothing is touched out of bounds
            with guarded_allocations():
                assert (
                    with_gradients(backend, q, k, v, mt.TimeWindow(2**61), times=times)["out"].shape
                    == q.shape
                )
            return
        one_fall = backend.tensor(torch.arange(600).view(2, 300))
        one_fall[1, 299] = 0
        for unsorted in (times, one_fall):
            with pytest.raises(ValueError, match=r"times.*sorted"):
                backend(q, k, v, mt.TimeWindow(5), times=unsorted)

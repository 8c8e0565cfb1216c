"""Padding, two clocks, dropout, the soft cap and the log-sum-exp, against values found by hand."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import ma_transformer as mt
from attention_suite.manners import every_option, more_options
from attention_suite.tools import assert_by_position, assert_same, with_gradients

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])


class Options:
    def test_a_key_mask_leaves_positions_where_they_are(self, backend):
        shown = backend.tensor([False, True, True, False, False, True])
        result = with_gradients(backend, *backend.ramp(6), mt.Window(1), key_mask=shown)
        assert_by_position(result["out"], [0, 2, 2.5, 3, 0, 6])
        assert_by_position(result["dv"], [0, 1.5, 1.5, 0, 0, 1], "dv")

    @each_dtype
    @pytest.mark.parametrize(("queries", "dim"), [(300, 16), (300, 64), (1, 64)])
    def test_padding_may_hold_nan(self, backend, dtype, queries, dim):
        q, k, v = backend.randn(3, 2, 300, 2, dim, dtype=dtype)
        shown = backend.tensor(
            (torch.arange(300) >= torch.tensor([[0], [270]])) & (torch.arange(300) % 7 > 0)
        )
        spoiled = (x.masked_fill(~shown[..., None, None], torch.nan) for x in (k, v))
        results = [
            with_gradients(backend, q[:, -queries:], *pair, mt.Causal(), key_mask=shown)
            for pair in (spoiled, (k, v))
        ]
        assert_same(*results)
        assert not results[0]["dk"][~shown].any() and not results[0]["dv"][~shown].any()

    def test_a_padding_mask_given_as_segments_is_warned_of(self, backend):
        with pytest.warns(UserWarning, match="key_mask"):
            backend(*backend.ramp(4), segments=backend.tensor([True, True, False, False]))

    @pytest.mark.parametrize("epoch", [0, 1_700_000_000 * 10**9])
    @pytest.mark.parametrize(
        ("pattern", "options", "expected"),
        [  # the queries stand at -1, 0, 2, 2, 3 and 3
            (mt.Causal(), {}, [0, 1, 2, 2, 2.5, 2.5]),
            (mt.Dense(), {}, [0, 2.5, 2.5, 2.5, 2.5, 2.5]),
            (mt.Window(1), {}, [0, 1, 2.5, 2.5, 3.5, 3.5]),
            (mt.Dilated(1, 2), {}, [0, 1, 2, 2, 3, 3]),
            (mt.TimeWindow(10), {}, [0, 1, 2, 2.5, 4, 0]),
            (mt.Causal(), {"segments": [0, 0, 1, 1]}, [0, 1, 3, 3, 3.5, 3.5]),
            (mt.Window(1), {"slopes": [math.log(2)]}, [0, 1, 8 / 3, 8 / 3, 11 / 3, 11 / 3]),
        ],
    )
    def test_queries_stand_at_the_last_key_that_is_no_later(self, backend, epoch, pattern, options, expected):
        options = {name: backend.tensor(x) for name, x in options.items()}
        times, own = (backend.tensor(x) + epoch for x in ([10, 20, 20, 40], [9, 10, 20, 30, 45, 51]))
        assert_by_position(
            backend(*backend.ramp(6, 4), pattern, times=times, query_times=own, **options), expected
        )

    def test_decay_counts_from_the_time_of_the_query(self, backend):
        clocks = {"times": backend.tensor([0]), "query_times": backend.tensor([0, 5, 30, 40, 50]) * 10**8}
        _, lse = backend(*backend.ramp(5, 1), decay=backend.tensor([2.0]), return_lse=True, **clocks)
        assert_by_position(lse[..., None], [0, -1, -6, -8, -10], "lse")

    def test_unsorted_clocks_are_refused_or_harmless(self, backend):
        rising, falling = backend.tensor(torch.arange(300)), backend.tensor(torch.arange(300) * 77 % 300)
        problem = *backend.ramp(300), mt.TimeWindow(9) | mt.BigBird(3, block=16) | mt.Dilated(4, 5)
        for name, clocks in {"query_times": (rising, falling), "times": (falling, rising)}.items():
            options = dict(zip(("times", "query_times"), clocks, strict=True)) | {"segments": rising // 4}
            if backend.name == "cuda":
                assert with_gradients(backend, *problem, **options)["out"].shape == problem[0].shape
                continue
            with pytest.raises(ValueError, match=f"^{name} must be sorted"):
                backend(*problem, **options)

    @pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 5, 5), (2, 0, 5), (2, 5, 0), (2, 1, 0)])
    def test_empty_inputs_with_every_option(self, backend, batch, queries, keys):
        options = every_option(backend, keys, heads=1) | more_options(backend, queries, keys)
        result = with_gradients(
            backend, *backend.ramp(queries, keys, batch=batch), mt.TimeWindow(5), **options
        )
        assert result["lse"].shape == (batch, queries, 1) and (result.pop("lse") == -torch.inf).all()
        assert not any(x.any() for x in result.values())

    @each_dtype
    def test_dropout_goes_backward_through_its_forward_mask(self, backend, dtype):
        q, k, grad = backend.randn(3, 2, 128, 2, 128, dtype=dtype)
        identity = backend.tensor(torch.eye(128), dtype)[None, :, None].expand_as(k)
        torch.manual_seed(0)
        actual = with_gradients(backend, q, k, identity, grad=grad, dropout=0.25)
        kept = actual["out"] != 0  # the output is the matrix of weights
        assert abs(kept.float().mean() - 0.75) < 0.007
        for axis in range(4):
            assert abs((kept & kept.roll(1, axis)).float().mean() - 0.75**2) < 0.01

        def by_hand(q, k, v):
            weights = (torch.einsum("bihd,bjhd->bihj", q, k) / 128**0.5).softmax(dim=-1)
            return torch.einsum("bihj,bjhd->bihd", weights * kept / 0.75, v)

        assert_same(
            actual,
            with_gradients(by_hand, *(x.double() for x in (q, k, identity)), grad=grad.double()),
            exact=False,
        )

    def test_dropout_follows_the_generator(self, backend):
        x = backend.randn(1, 40, 2, 8).requires_grad_()

        def attend(x):
            return backend(x, x, x, dropout=0.5)

        torch.manual_seed(0)
        first, second = attend(x), attend(x)
        torch.manual_seed(0)
        again = checkpoint(attend, x, use_reentrant=False)
        assert torch.equal(first, again) and not torch.equal(first, second)
        assert torch.equal(*(torch.autograd.grad(out.sum(), x)[0] for out in (first, again)))

    def test_the_cap_comes_before_the_slopes(self, backend):
        q, k, v = backend.ramp(2)
        k[:, 0] = 1  # so the scores of the last query are 4 and 0
        options = {"slopes": backend.tensor([0.5]), "softcap": 2.0, "return_lse": True}
        out, lse = backend(q + 1, k, v, mt.Causal(), **options)
        first = math.exp(2 * math.tanh(2) - 0.5)
        assert_by_position(out, [1, (first + 2) / (first + 1)])
        assert_by_position(lse[..., None], [2 * math.tanh(2), math.log(first + 1)], "lse")

    def test_the_lse_alone_has_a_gradient(self, backend):
        q, k, v = (x.requires_grad_() for x in backend.randn(3, 2, 30, 2, 16).unbind())
        _, lse = backend(q, k, v, scale=0.3, return_lse=True)
        expected = (0.3 * torch.einsum("bihd,bjhd->bihj", q, k)).logsumexp(dim=-1)
        torch.testing.assert_close(lse, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(x.sum(), (q, k)) for x in (lse, expected)), atol=1e-4, rtol=1e-4
        )

"""Sinkhorn, the post step and HyperConnection on the golden back end, and the choice of back end."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from mhc_suite import SMALL, draw
from torch import nn

import ma_transformer as mt
from ma_transformer.blocks import (
    HyperConnection,
    mhc_backward_manual,
    mhc_forward_pre,
    mhc_post,
    mhc_sinkhorn,
)
from ma_transformer.engine import missing_extra


@pytest.mark.parametrize("iters", [1, 2, 20])
def test_sinkhorn_scales_columns_then_rows(iters):
    logits = np.random.default_rng(0).normal(0, 3, (2, 5, 3, 3))
    p = np.exp(logits)
    for _ in range(iters):
        p /= p.sum(2, keepdims=True)
        p /= p.sum(3, keepdims=True)
    np.testing.assert_allclose(mhc_sinkhorn(torch.tensor(logits), iters), p, rtol=1e-12)


def test_sinkhorn_survives_logits_that_exp_cannot_hold():
    logits = torch.tensor([[[[1e4, 1e4], [-1e4, -1e4]]]], requires_grad=True)
    p = mhc_sinkhorn(logits)
    assert p.flatten().tolist() == [0.5] * 4
    assert torch.autograd.grad(p[0, 0, 0, 0], logits)[0].isfinite().all()


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("n", [2, 3, 4, 8])
def test_a_new_layer_is_a_plain_residual_but_for_alpha(n, constrained):
    torch.manual_seed(0)
    f, x = nn.Linear(8, 8), torch.randn(2, 5, 1, 8)
    layer = HyperConnection(f, 8, n, index=5, constrained=constrained, hc_eps=0)
    layer.alpha.data.zero_()
    torch.testing.assert_close(layer(x.expand(-1, -1, n, -1)), (x + f(x)).expand(-1, -1, n, -1))


def test_equal_streams_get_different_gradients_even_without_phi():
    torch.manual_seed(0)
    first, second = (HyperConnection(nn.Linear(8, 8), 8, index=index) for index in range(2))
    first.phi.data.zero_(), second.phi.data.zero_()
    second(first(torch.randn(2, 5, 1, 8).expand(-1, -1, 4, -1))).mean(2).square().sum().backward()
    post = first.bias.grad[4:8]
    assert post.std() > 0.01 * post.abs().mean()


def test_further_arguments_reach_the_sublayer():
    x, layer = torch.randn(1, 3, 4, 8), HyperConnection(lambda h, shift, *, x: h * x + shift, 8)
    assert torch.equal(layer(x, 2, x=3), layer.around(lambda h: h * 3 + 2, x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_layer_follows_its_module_to_another_dtype(dtype):
    layer, x = HyperConnection(nn.Linear(8, 8), 8), torch.randn(1, 3, 4, 8)
    wanted = layer(x)
    torch.testing.assert_close(layer.to(dtype)(x.to(dtype)), wanted.to(dtype), rtol=0.03, atol=0.03)


def test_no_tokens_pass_through_a_layer():
    assert HyperConnection(nn.Linear(8, 8), 8)(torch.ones(2, 0, 4, 8)).shape == (2, 0, 4, 8)


@pytest.mark.heavy
def test_the_golden_layer_compiles_into_one_graph():
    layer, x = HyperConnection(nn.Linear(8, 8), 8, iters=2, backend="golden"), torch.randn(1, 3, 4, 8)
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


def test_a_layer_on_the_meta_device_gives_shapes():
    layer, x = HyperConnection(nn.Linear(8, 8), 8).to("meta"), torch.empty(2, 3, 4, 8, device="meta")
    assert layer(x).shape == x.shape


(X, *WEIGHTS, _), SEEDS = draw(SMALL)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: mhc_forward_pre(X[0], *WEIGHTS), "x must have 4 axes"),
        (lambda: mhc_forward_pre(X.int(), *WEIGHTS), "x must be bfloat16"),
        (lambda: mhc_forward_pre(X, *WEIGHTS, 1e-5), "outflag must be"),
        (lambda: mhc_forward_pre(X, *WEIGHTS, torch.ones(4, 24)), "outflag must be"),
        (lambda: mhc_forward_pre(X, *WEIGHTS, norm_eps=-1), "norm_eps must be"),
        (lambda: mhc_forward_pre(X, *WEIGHTS, hc_eps=float("nan")), "hc_eps must be"),
        (lambda: mhc_forward_pre(X, *WEIGHTS, out_dtype=torch.float16), "out_dtype must be"),
        (lambda: mhc_forward_pre(X, *WEIGHTS, backend="cuda"), "backend must be"),
        (lambda: mhc_backward_manual(X, *WEIGHTS, *[SEEDS[1]] * 4, *SEEDS), "inv_rms must have shape"),
        (lambda: mhc_sinkhorn(SEEDS[2][..., 1:]), "h_res must hold square"),
        (lambda: mhc_sinkhorn(SEEDS[2].half()), "h_res must be float32"),
        (lambda: mhc_sinkhorn(SEEDS[2], 0), "iters must be"),
        (lambda: mhc_post(X, *SEEDS, backend="tilelang"), "backend must be"),
        (lambda: mhc_post(X, SEEDS[0], SEEDS[1].to("meta"), SEEDS[2]), "h_post is on meta"),
        (lambda: HyperConnection(24, 4), "sublayer must be"),
        (lambda: HyperConnection(None, 24, constrained=2), "constrained must be"),
        (lambda: HyperConnection(None, 24, 1), "streams must be"),
        (lambda: HyperConnection(None, 24)(X), "sublayer is None"),
        (lambda: HyperConnection(torch.tanh, 25)(X), r"x must have shape \[batch, seq, 4, 25\]"),
        (lambda: HyperConnection(lambda h: h[..., :1], 24)(X), "f_out must have shape"),
    ],
)
def test_bad_input_is_named(call, says):
    with pytest.raises((TypeError, ValueError), match=f"^{says}"):
        call()


@pytest.mark.parametrize("backend", ["triton", "tilelang"])
def test_a_missing_back_end_raises_and_is_listed(monkeypatch, request, backend):
    monkeypatch.setitem(sys.modules, backend, None)
    missing_extra.cache_clear()
    request.addfinalizer(missing_extra.cache_clear)
    with pytest.raises(RuntimeError, match=rf"not installed.*pip install .\.\[{backend}\]"):
        mhc_forward_pre(X, *WEIGHTS, backend=backend)
    listed = mt.backends()[backend]
    assert not listed["built"] and not listed["available"] and "not installed" in listed["why_not"]


@pytest.mark.heavy
def test_listing_the_back_ends_imports_neither():
    code = "import sys, ma_transformer as mt, ma_transformer.blocks; mt.backends(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "ma_transformer.blocks.mhc.ops" in loaded and not {"triton", "tilelang"} & set(loaded)

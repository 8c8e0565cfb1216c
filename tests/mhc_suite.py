"""What every back end of mHC's pre step must do. A test file subclasses Pre and supplies `where`.

The oracle is autograd of the golden forward pass in float64.
"""

from typing import NamedTuple

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from ma_transformer.blocks import (
    HyperConnection,
    last_mhc_backend,
    mhc_backward_manual,
    mhc_forward_pre,
    mhc_post,
    mhc_sinkhorn,
)

OUTPUTS = ("h_in", "h_post", "h_res", "inv_rms", "h_mix", "h_pre")
GRADIENTS = ("dx", "dphi", "dalpha", "dbias", "dgamma")
EPS = {"norm_eps": 1e-2, "hc_eps": 3e-2}  # large enough to be missed


class Where(NamedTuple):
    backend: str
    device: str


class Case(NamedTuple):
    shape: tuple[int, int, int, int]
    dtype: torch.dtype = torch.bfloat16
    gamma: bool = True

    def __str__(self):
        return "x".join(map(str, self.shape)) + f"-{str(self.dtype)[6:]}" + "-gamma" * self.gamma


SMALL = Case((2, 9, 4, 24))
CASES = [
    SMALL,
    Case((1, 1, 2, 1), torch.float32, gamma=False),
    Case((3, 23, 2, 40), gamma=False),
    Case((1, 35, 3, 100), torch.float32),
    Case((1, 19, 8, 33)),
    Case((2, 64, 4, 128)),
]
LARGE_CASES = [Case((2, 256, 4, 256)), Case((4, 512, 4, 512)), Case((4, 512, 4, 512), torch.float32, False)]


def draw(case, device="cpu"):
    "x, phi, alpha, bias and gamma; then the gradients of h_in, h_post and h_res."
    torch.manual_seed(sum(case.shape))
    batch, seq, n, dim = case.shape
    rows = n * n + 2 * n
    x = (torch.randn(case.shape) * torch.randn(batch, seq, 1, 1).exp()).to(case.dtype)
    weights = torch.randn(rows, n * dim) / (n * dim) ** 0.5, torch.tensor([1.1, -0.7, 0.4]), torch.randn(rows)
    gamma = torch.randn(n, dim).to(device) if case.gamma else None
    seeds = (
        torch.randn(batch, seq, dim).to(case.dtype),
        torch.randn(batch, seq, n),
        torch.randn(batch, seq, n, n),
    )
    return [*(t.to(device) for t in (x, *weights)), gamma], [t.to(device) for t in seeds]


def expected(inputs, seeds):
    "The six outputs and the five gradients, in float64."
    gamma = torch.ones_like(inputs[0][0, 0]) if inputs[4] is None else inputs[4]
    leaves = [t.detach().double().requires_grad_() for t in (*inputs[:4], gamma)]
    outputs = mhc_forward_pre(*leaves[:4], True, **EPS, gamma=leaves[4], backend="golden")
    return outputs, torch.autograd.grad(outputs[:3], leaves, [t.double() for t in seeds])


def manual(backend, inputs, seeds):
    "The six outputs and the five gradients of a back end, without autograd."
    outputs = mhc_forward_pre(*inputs[:4], True, **EPS, gamma=inputs[4], backend=backend)
    saved = *outputs[3:], outputs[1]
    return outputs, mhc_backward_manual(*inputs[:4], *saved, *seeds, inputs[4], **EPS, backend=backend)


def assert_matches(names, found, wanted):
    "Within 1e-3 in float32, one rounding step in 16 bits. Sums that cancel get 2e-5 of the largest entry."
    for name, got, want in zip(names, found, wanted, strict=True):
        torch.testing.assert_close(
            got.double(),
            want.double(),
            rtol=max(1e-3, torch.finfo(got.dtype).eps),
            atol=2e-5 * want.abs().max().item(),
            msg=lambda text, name=name: f"{name}: {text}",
        )


def check_parity(where, case):
    inputs, seeds = draw(case, where.device)
    outputs, gradients = manual(where.backend, inputs, seeds)
    assert last_mhc_backend() == where.backend
    assert [t.dtype for t in outputs] == [case.dtype] + [torch.float32] * 5
    assert [t.dtype for t in gradients] == [case.dtype] + [torch.float32] * 4
    want_outputs, want_gradients = expected(inputs, seeds)
    assert_matches(OUTPUTS + GRADIENTS, (*outputs, *gradients), (*want_outputs, *want_gradients))


def check_repeats(where, case):
    first, second = (manual(where.backend, *draw(case, where.device)) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Pre:
    @pytest.mark.parametrize("case", CASES, ids=str)
    def test_both_passes_match_float64(self, where, case):
        check_parity(where, case)

    def test_results_repeat_exactly(self, where):
        check_repeats(where, SMALL)

    def test_autograd_takes_strided_inputs_and_gives_h_in_in_float32(self, where):
        inputs, seeds = draw(SMALL, where.device)
        leaves = [torch.stack([t, t], -1)[..., 0].requires_grad_() for t in inputs]
        seeds = [torch.stack([t, t], -1).float()[..., 0] for t in seeds]
        outputs = mhc_forward_pre(
            *leaves[:4], True, **EPS, gamma=leaves[4], out_dtype=torch.float32, backend=where.backend
        )
        assert outputs[0].dtype == torch.float32
        assert [t.requires_grad for t in outputs] == [True] * 3 + [False] * 3
        want_outputs, want_gradients = expected(inputs, seeds)
        assert_matches(OUTPUTS, outputs, want_outputs)
        assert_matches(GRADIENTS, torch.autograd.grad(outputs[:3], leaves, seeds), want_gradients)

    def test_autocast_changes_nothing(self, where):
        inputs, seeds = draw(SMALL, where.device)
        with torch.autocast(where.device, torch.bfloat16):
            found = manual(where.backend, inputs, seeds)
        torch.testing.assert_close(found, manual(where.backend, inputs, seeds), rtol=0, atol=0)

    def test_a_token_of_nans_spoils_no_other(self, where):
        inputs, seeds = draw(SMALL, where.device)
        clean = manual(where.backend, inputs, seeds)
        inputs[0][:, 4] = torch.nan
        spoilt = manual(where.backend, inputs, seeds)
        others = [0, 1, 2, 3, 5, 6, 7, 8]
        for got, want in zip((*spoilt[0], spoilt[1][0]), (*clean[0], clean[1][0]), strict=True):
            assert got[:, 4].isnan().all() and torch.equal(got[:, others], want[:, others])

    def test_no_tokens_give_zero_gradients(self, where):
        inputs, seeds = draw(Case((2, 0, 4, 24)), where.device)
        outputs, gradients = manual(where.backend, inputs, seeds)
        assert outputs[0].shape == (2, 0, 24) and gradients[1].shape == (24, 96)
        assert not any(t.any() for t in gradients)


def with_gradients(function, inputs, seed):
    leaves = [t.detach().requires_grad_() for t in inputs]
    out = function(*leaves)
    return out, *torch.autograd.grad(out, leaves, seed.to(out.dtype))


def draw_layer(where, shape, **options):
    "A layer far from its start, around a sub-layer with weights; its input; the gradient of its output."
    torch.manual_seed(0)
    sublayer = torch.nn.Sequential(torch.nn.Linear(shape[3], shape[3]), torch.nn.Tanh())
    layer = HyperConnection(sublayer, shape[3], shape[2], **EPS, backend=where.backend, **options)
    with torch.no_grad():
        layer.alpha.copy_(torch.tensor([1.1, -0.7, 0.9]))
        layer.bias.normal_()
    return layer.to(where.device), *torch.randn(2, *shape).to(where.device)


def layer_gradients(layer, x, seed):
    x = x.detach().requires_grad_()
    out = layer(x)
    return out, *torch.autograd.grad(out, [x, *layer.parameters()], seed.to(out.dtype))


def check_layer(where, shape, **options):
    layer, x, seed = draw_layer(where, shape, **options)
    found = layer_gradients(layer, x, seed)
    assert last_mhc_backend() == where.backend
    oracle = draw_layer(where._replace(backend="golden"), shape, **options)[0].double()
    assert_matches(range(7), found, layer_gradients(oracle, x.double(), seed))


class Rest:
    "The steps after the pre step, and the whole layer."

    @pytest.mark.parametrize(
        ("n", "iters", "spread"), [(2, 1, 1), (3, 20, 2), (4, 20, 2), (4, 20, 60), (8, 3, 1)]
    )
    def test_sinkhorn_matches_float64(self, where, n, iters, spread):
        torch.manual_seed(n)
        logits, seed = torch.randn(2, 3, 7, n, n).to(where.device)
        found, wanted = (
            with_gradients(lambda t, b=backend: mhc_sinkhorn(t.mT, iters, backend=b), [spread * wide], seed)
            for backend, wide in ((where.backend, logits), ("golden", logits.double()))
        )
        assert_matches(["p", "dlogits"], found, wanted)

    @pytest.mark.parametrize("case", [*CASES[:5], Case((1, 3, 4, 600), torch.float16)], ids=str)
    def test_the_post_step_matches_float64(self, where, case):
        (x, *_), (f_out, h_post, h_res) = draw(case, where.device)
        inputs, seed = [x, f_out.bfloat16(), h_post, h_res], torch.randn_like(x)
        found = with_gradients(lambda *t: mhc_post(*t, backend=where.backend), inputs, seed)
        assert [t.dtype for t in found] == [t.dtype for t in (x, *inputs)]
        wanted = with_gradients(lambda *t: mhc_post(*t, backend="golden"), [t.double() for t in inputs], seed)
        assert_matches(["y", "dx", "df_out", "dh_post", "dh_res"], found, wanted)

    @pytest.mark.parametrize(("shape", "constrained"), [((2, 9, 4, 24), True), ((1, 35, 3, 100), False)])
    def test_the_layer_matches_float64(self, where, shape, constrained):
        check_layer(where, shape, constrained=constrained)

    def test_frozen_weights_and_constant_streams_still_train_the_sublayer(self, where):
        layer, x, seed = draw_layer(where, SMALL.shape, iters=2)
        wanted = layer_gradients(layer, x, seed)[-2:]
        layer.requires_grad_(False).sublayer.requires_grad_()
        torch.testing.assert_close(
            torch.autograd.grad(layer(x), [*layer.sublayer.parameters()], seed), wanted
        )

    @pytest.mark.heavy
    def test_the_layer_compiles_into_one_graph(self, where):
        layer, x, seed = draw_layer(where, SMALL.shape, iters=2)
        torch.compiler.reset()
        compiled = torch.compile(layer, fullgraph=True, backend="inductor" if x.is_cuda else "aot_eager")
        for seq in (9, 5):  # the second length makes it symbolic
            inputs = x[:, :seq], seed[:, :seq]
            assert_matches(range(7), layer_gradients(compiled, *inputs), layer_gradients(layer, *inputs))

    @pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
    @pytest.mark.parametrize("trace", [torch.jit.trace, lambda f, x: make_fx(f)(x)], ids=["jit", "fx"])
    def test_a_trace_holds_the_kernels(self, where, trace):
        layer, x, other = draw_layer(where, (1, 3, 4, 24), iters=2)
        weights = [*layer.requires_grad_(False).parameters(recurse=False)]

        def run(x):
            return layer(x), mhc_forward_pre(x, *weights, backend=where.backend)[0]

        torch.testing.assert_close(trace(run, x)(other), run(other))

    def test_forward_mode_is_refused(self, where):
        x, *weights = draw(SMALL._replace(dtype=torch.float32), where.device)[0][:4]
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
            mhc_forward_pre(forward_ad.make_dual(x, x), *weights, backend=where.backend)

    @pytest.mark.parametrize("step", ["pre", "sinkhorn", "post"])
    def test_no_second_derivative_is_dropped_and_no_transform_reaches_a_kernel(self, where, step):
        (x, *weights, _), seeds = draw(SMALL, where.device)
        run, leaf = {
            "pre": (lambda t: mhc_forward_pre(t, *weights, backend=where.backend)[0], x),
            "sinkhorn": (lambda t: mhc_sinkhorn(t, backend=where.backend), seeds[2]),
            "post": (lambda t: mhc_post(t, *seeds, backend=where.backend), x),
        }[step]
        for transform, given in ((torch.vmap, leaf[None]), (torch.func.functionalize, leaf)):
            with pytest.raises(RuntimeError, match=r"backend='golden'.*torch.func"):
                transform(run)(given)
        total = run(leaf.requires_grad_()).sum()  # whose gradient is a constant
        with pytest.raises(RuntimeError, match=r"differentiate twice.*backend='golden'"):
            torch.autograd.grad(total, leaf, create_graph=True)

"""How attention behaves with the rest of PyTorch, and what it says of bad arguments."""

import copy

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import ma_transformer as mt
from attention_suite.tools import assert_same, with_gradients

TICKS = torch.arange(6)
BAD_ARGUMENTS = [  # how to spoil q, k, v of shape [2, 6, 4, 8]; what the message says
    (lambda x: {"q": x[0]}, r"^q must have shape"),
    (lambda x: {"k": x[None]}, r"^k must have shape"),
    (lambda x: {"v": x[..., 0]}, r"^v must have shape"),
    (lambda x: {"k": x[:1]}, r"^k must have shape \[2, 6, 4, 8\]"),
    (lambda x: {"k": x[..., :4]}, r"^k must have shape \[2, 6, 4, 8\]"),
    (lambda x: {"v": x[:, :5]}, r"^v must have shape \[2, 6, 4, 8\]"),
    (lambda x: {"v": x[:, :, :2]}, r"^v must have shape \[2, 6, 4, 8\]"),
    (lambda x: {"k": x[:, :, :3], "v": x[:, :, :3]}, r"^k has 3 heads"),
    (lambda x: {"q": x[..., :0], "k": x[..., :0]}, r"^q must have shape"),
    (lambda x: {"v": x.half()}, r"^v is torch.float16, but q is torch.float32"),
    (lambda x: {"q": x.long(), "k": x.long(), "v": x.long()}, r"^q must be float32"),
    (lambda x: {"k": x.to("meta")}, r"^k is on meta"),
    (lambda x: {"q": x.cpu().numpy()}, r"^q must be a torch.Tensor"),
    (lambda x: {"v": None}, r"^v must be a torch.Tensor"),
    (lambda x: {"pattern": "causal"}, r"^pattern must be"),
    (lambda x: {"pattern": mt.Causal}, r"^pattern must be"),
    (lambda x: {"pattern": mt.TimeWindow(5) | mt.Causal()}, r"needs times"),
    (lambda x: {"pattern": mt.BlockSparse(2, torch.ones(2, 2))}, r"^layout has 2 x 2 blocks.*need 3 x 3"),
    (lambda x: {"pattern": mt.BlockSparse(2, torch.ones(4, 4)) & mt.Causal()}, r"^layout has 4 x 4"),
    (lambda x: {"times": TICKS[:5].to(x.device)}, r"^times must have shape"),
    (lambda x: {"times": TICKS.to(x.device).expand(3, 6)}, r"^times must have shape"),
    (lambda x: {"times": TICKS.to(x)}, r"^times must be int64"),
    (lambda x: {"times": TICKS.tolist()}, r"^times must be a torch.Tensor"),
    (lambda x: {"segments": TICKS.to(x)}, r"^segments must be integers"),
    (
        lambda x: {"k": x[:, :5], "v": x[:, :5], "segments": TICKS[:5].to(x.device)},
        r"^segments describe the keys",
    ),
    (lambda x: {"slopes": x.new_ones(3)}, r"^slopes must be 4 floats"),
    (lambda x: {"slopes": 0.5}, r"^slopes must be a torch.Tensor"),
    (lambda x: {"decay": x.new_ones(4)}, r"^decay needs times"),
    (lambda x: {"scale": float("nan")}, r"^scale must be finite"),
    (lambda x: {"scale": x.new_ones(())}, r"^scale must be a number"),
    (lambda x: {"key_mask": TICKS.to(x.device)}, r"^key_mask must be bool"),
    (lambda x: {"key_mask": TICKS.to(x.device, torch.uint8)}, r"^key_mask must be bool"),
    (lambda x: {"key_mask": TICKS[:5].to(x.device) > 0}, r"^key_mask must have shape \[2, 6\]"),
    (lambda x: {"query_times": TICKS.to(x.device)}, r"^query_times needs times"),
    (lambda x: {"times": TICKS.to(x.device), "query_times": TICKS.to(x)}, r"^query_times must be int64"),
    (
        lambda x: {"times": TICKS.to(x.device), "query_times": TICKS[:2].to(x.device)},
        r"^query_times must have shape",
    ),
    *((lambda x, p=p: {"dropout": p}, r"^dropout must be") for p in (-0.1, 1, float("nan"), "0.1", None)),
    *((lambda x, cap=cap: {"softcap": cap}, r"^softcap must be") for cap in (0, -1, float("inf"), "1")),
]


def every_option(backend, seq, heads=2):
    return {
        "times": backend.tensor(torch.arange(seq) ** 2 * 10**6),
        "segments": backend.tensor(torch.arange(seq) // 13),
        "slopes": backend.tensor(torch.linspace(0.1, 0.3, heads)),
        "decay": backend.tensor(torch.linspace(1, 5, heads)),
    }


def more_options(backend, queries, keys):
    """To go with `every_option`."""
    return {
        "key_mask": backend.tensor(torch.arange(keys) % 5 != 1),
        "query_times": backend.tensor((torch.linspace(-1, keys, queries) * keys * 10**6).long()),
        "dropout": 0.2,
        "softcap": 1.5,
        "return_lse": True,
    }


class Manners:
    @pytest.mark.parametrize(("spoil", "message"), BAD_ARGUMENTS, ids=range(len(BAD_ARGUMENTS)))
    def test_a_bad_argument_is_named(self, backend, spoil, message):
        x = backend.randn(2, 6, 4, 8)
        for attend in (backend, mt.reference_attention):
            with pytest.raises((ValueError, TypeError), match=message):
                attend(**{"q": x, "k": x, "v": x} | spoil(x))

    def test_changing_an_input_before_backward_raises(self, backend):
        for name in ("q", "k", "v", "times", "slopes"):
            arguments = dict(zip("qkv", (x.clone() for x in backend.randn(3, 1, 5, 2, 8)), strict=True))
            arguments |= every_option(backend, 5)
            arguments["decay"].requires_grad_()
            out = backend(**arguments)
            arguments[name] += 1
            with pytest.raises(RuntimeError, match="inplace"):
                out.sum().backward()

    @pytest.mark.heavy
    def test_derivatives_that_are_missing_raise(self, backend):
        x = backend.randn(1, 5, 2, 8).requires_grad_()
        (first,) = torch.autograd.grad(backend(x, x, x).sum(), x, create_graph=True)
        torch.testing.assert_close(first, torch.autograd.grad(backend(x, x, x).sum(), x)[0])
        with pytest.raises(RuntimeError, match="twice"):
            (x.sum() + first.sum()).backward()
        with forward_ad.dual_level(), pytest.raises(NotImplementedError):
            backend(forward_ad.make_dual(x.detach(), torch.ones_like(x)), x.detach(), x.detach())

    def test_vmap_is_refused_by_name(self, backend):
        with pytest.raises(RuntimeError, match="vmap"):
            torch.vmap(lambda x: backend(x, x, x))(backend.randn(2, 1, 5, 1, 8))

    def test_only_some_inputs_need_gradients(self, backend):
        arguments = dict(zip("qkv", backend.randn(3, 2, 20, 2, 8), strict=True)) | every_option(backend, 20)
        expected = with_gradients(backend, **arguments)
        for name in ("q", "k", "v", "slopes", "decay"):
            leaf = arguments[name].clone().requires_grad_()
            backend(**arguments | {name: leaf}).sum().backward()
            torch.testing.assert_close(leaf.grad, expected[f"d{name}"], rtol=1e-4, atol=1e-4)

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
    def test_autocast(self, backend, dtype):
        (q, k, v), options = backend.randn(3, 2, 20, 2, 16), every_option(backend, 20)
        expected = with_gradients(backend, q.to(dtype), k.to(dtype), v.to(dtype), mt.Window(5), **options)
        with torch.autocast(backend.device, dtype):
            actual = with_gradients(backend, q, k, v.to(dtype), mt.Window(5), **options)
        assert (actual["out"].dtype, actual["dq"].dtype, actual["ddecay"].dtype) == (dtype, q.dtype, q.dtype)
        assert_same(actual, expected)

    @pytest.mark.heavy
    @pytest.mark.parametrize("reentrant", [False, True])
    def test_checkpointing_and_deep_copies(self, backend, reentrant):
        layer = mt.MultiheadAttention(16, 2, mt.Financial(4, 7, 2, 2), kv_heads=1, backend=backend.name)
        x = backend.randn(2, 30, 16).requires_grad_()
        layer.to(backend.device)(x).square().sum().backward()
        twin = copy.deepcopy(layer)
        checkpoint(twin, x, use_reentrant=reentrant).square().sum().backward()
        assert all(
            torch.equal(a.grad, b.grad) for a, b in zip(layer.parameters(), twin.parameters(), strict=True)
        )

    def test_inference_mode(self, backend):
        with torch.inference_mode():
            q, k, v = backend.randn(3, 1, 9, 2, 8)
            torch.testing.assert_close(backend(q, k, v), mt.reference_attention(q, k, v))

    @pytest.mark.heavy
    def test_compiles_to_one_graph_for_all_lengths(self, backend):
        from torch._dynamo.testing import CompileCounterWithBackend

        made_outside = mt.TimeWindow("50ms")

        def attend(q, k, v, **options):
            pattern = made_outside | (mt.Longformer(3) & mt.Causal())
            return mt.attention(
                *(x.transpose(1, 2) for x in (q, k, v)), pattern, backend=backend.name, **options
            )

        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(attend, backend=counter, fullgraph=True, dynamic=True)
        for seq in (20, 37):
            tensors, options = (
                [backend.randn(3, 2, seq, 8, seed=n) for n in range(3)],
                every_option(backend, seq),
            )
            assert_same(*(with_gradients(f, *tensors, **options) for f in (compiled, attend)))
        assert counter.frame_count == 1

    @pytest.mark.heavy
    def test_compiles_with_every_option_and_any_window(self, backend):
        from torch._dynamo.testing import CompileCounterWithBackend

        def attend(q, k, v, before, **options):
            pattern = (mt.Window(before) | mt.Global(1)) & mt.Causal()
            return mt.attention(q, k, v, pattern, backend=backend.name, **options)

        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(attend, backend=counter, fullgraph=True)
        tensors, options = (
            backend.randn(3, 2, 20, 2, 8),
            every_option(backend, 20) | more_options(backend, 20, 20),
        )
        for before in range(2, 13):
            results = []
            for run in (compiled, attend):
                torch.manual_seed(before)
                results.append(with_gradients(run, *tensors, before, **options))
            assert_same(*results)
        assert counter.frame_count == 2

    @pytest.mark.heavy
    @pytest.mark.parametrize("more", [False, True])
    def test_opcheck(self, backend, more):
        q, k, v = (backend.randn(2, 2, 9, 8, seed=n).transpose(1, 2).requires_grad_() for n in range(3))
        times, segments, slopes, decay = every_option(backend, 9).values()
        key_mask, query_times = backend.tensor(torch.arange(9) != 4), times + 1
        others = (key_mask, query_times, backend.tensor([7])) if more else (None, None, None)
        arguments = q, k, v, times, segments, slopes.requires_grad_(), decay, *others
        arguments += mt.Window(3).key, [], 0.0, 2.0 * more, 0.25 * more, backend.name
        torch.library.opcheck(torch.ops.ma_transformer.attention.default, arguments)

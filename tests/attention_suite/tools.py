"""A back end under test, and the inputs that many checks share."""

import contextlib
import math
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

import ma_transformer as mt
from ma_transformer.engine import ma_core

GUARD_BYTES = 512
DTYPES = {"fp32": torch.float32, "fp64": torch.float64, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Backend:
    name: str
    device: str = "cpu"
    isa: str | None = None

    def __str__(self):
        return f"{self.name}-{self.isa or self.device}"

    @contextlib.contextmanager
    def active(self):
        before = ma_core._build_info()["isa"]
        ma_core._use_isa(self.isa or before)
        try:
            yield self
        finally:
            ma_core._use_isa(before)

    def __call__(self, *arguments, **options):
        out = mt.attention(*arguments, backend=self.name, **options)
        assert mt.last_backend() == self.name
        return out

    def require(self, dtype):
        if self.name == "cuda" and dtype == torch.float64:
            pytest.skip("the CUDA kernels have no float64")

    def tensor(self, values, dtype=None):
        return torch.as_tensor(values, dtype=dtype).to(self.device)

    def randn(self, *shape, dtype=torch.float32, seed=0):
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(self.device, dtype)

    def ramp(self, queries, keys=None, dtype=torch.float32, batch=1, dim=16):
        """q = k = 0 and v[j] = j + 1, so that the output is the mean of j + 1 over the visible keys."""
        keys = queries if keys is None else keys
        q, k = (torch.zeros(batch, n, 1, dim, dtype=dtype, device=self.device) for n in (queries, keys))
        return q, k, k + torch.arange(1, keys + 1, device=self.device).to(dtype)[:, None, None]


def with_gradients(attend, q, k, v, *pattern, grad=None, **options):
    """The output and every gradient, by name. The upstream gradient is all ones unless given."""
    leaves = {"dq": q, "dk": k, "dv": v} | {f"d{n}": options[n] for n in ("slopes", "decay") if n in options}
    leaves = {name: x.detach().requires_grad_() for name, x in leaves.items()}
    options |= {n: leaves[f"d{n}"] for n in ("slopes", "decay") if n in options}
    out = attend(leaves["dq"], leaves["dk"], leaves["dv"], *pattern, **options)
    out, *lse = out if options.get("return_lse") else (out,)
    grad = torch.ones_like(out) if grad is None else grad
    gradients = torch.autograd.grad(
        [out, *lse], list(leaves.values()), [grad, *(grad[..., 0].to(x.dtype) for x in lse)]
    )
    results = {"out": out.detach()} | ({"lse": lse[0].detach()} if lse else {})
    return results | dict(zip(leaves, gradients, strict=True))


def same_dropout(seed=0x2B7E151628AED2A6):
    """Every call gets this seed, whichever device's generator it would draw from."""
    return mock.patch.object(torch, "randint", lambda *_, device: torch.tensor([seed], device=device))


def assert_by_position(actual, expected, name="out", rtol=0.0, atol=0.0):
    """Every batch item, head and channel holds `expected`, which has one value for each position."""
    expected = torch.tensor(expected, dtype=torch.float64)[:, None, None].expand(actual.shape)
    rounding = 1e-5 if actual.dtype.itemsize > 2 else 1.5 * torch.finfo(actual.dtype).eps
    torch.testing.assert_close(
        actual.cpu().double(), expected, rtol=rtol + rounding, atol=atol + 1e-6, msg=lambda m: f"{name}: {m}"
    )


def assert_same(actual, expected, exact=True):
    """Two results of `with_gradients` are bit-equal or, if not `exact`, equal but for rounding."""
    for name, x in actual.items():
        assert x.shape == expected[name].shape, name
        size = max(1.0, expected[name].nan_to_num(neginf=0).abs().max().item()) if x.numel() else 1.0
        atol = 0 if exact else size * (2e-5 if x.dtype.itemsize > 2 else 4 * torch.finfo(x.dtype).eps)
        torch.testing.assert_close(
            x.double(), expected[name].double(), rtol=0, atol=atol, msg=lambda m, name=name: f"{name}: {m}"
        )


@contextlib.contextmanager
def guarded_allocations():
    """Fills results and workspaces with NaN before the kernels run, then checks a band on each side."""
    buffers = []

    def new_empty(self, *size, dtype=None):
        shape, dtype = size if isinstance(size[0], int) else size[0], dtype or self.dtype
        nbytes = math.prod(shape) * dtype.itemsize
        buffers.append(torch.full([nbytes + 2 * GUARD_BYTES], 0xFF, dtype=torch.uint8, device=self.device))
        return buffers[-1][GUARD_BYTES : GUARD_BYTES + nbytes].view(dtype).view(shape)

    with mock.patch.object(torch.Tensor, "new_empty", new_empty):
        yield
    if buffers:
        bands = torch.stack([torch.cat([x[:GUARD_BYTES], x[-GUARD_BYTES:]]) for x in buffers])
        damaged = (bands != 0xFF).any(dim=1).nonzero().flatten().tolist()
        assert not damaged, (
            f"written outside allocations {damaged}, of {[len(x) for x in buffers]} bytes with bands"
        )


def laid_out(x, layout):
    """The values of `x` in another memory layout. The memory between them holds NaN."""
    batch, seq, heads, dim = x.shape

    def nans(*shape):
        return x.new_full(shape, torch.nan)

    views = {
        "contiguous": lambda: nans(*x.shape),
        "heads_first": lambda: nans(batch, heads, seq, dim).transpose(1, 2),
        "seq_first": lambda: nans(seq, batch, heads, dim).transpose(0, 1),
        "dim_first": lambda: nans(dim, batch, seq, heads).permute(1, 2, 3, 0),
        "packed": lambda: nans(batch, seq, 3, heads, dim)[:, :, 1],
        "padded": lambda: nans(batch, seq + 2, heads, dim + 3)[:, 1 : seq + 1, :, :dim],
        "every_other": lambda: nans(batch, seq, heads, 2 * dim)[..., ::2],
        **{
            f"offset_{n}": lambda n=n: nans(x.numel() + 8)[n : n + x.numel()].view(x.shape) for n in (1, 2, 3)
        },
    }
    return views[layout]().copy_(x)


LAYOUTS = (
    "contiguous",
    "heads_first",
    "seq_first",
    "dim_first",
    "packed",
    "padded",
    "every_other",
    "offset_1",
)

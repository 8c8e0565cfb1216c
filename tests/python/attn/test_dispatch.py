"""Which back end runs, tensors without memory, and how much memory a long call takes."""

import os
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode

import ma_transformer as mt
from ma_transformer.attn.arguments import Inputs, Positions
from ma_transformer.attn.tiled import live_tiles


def run_python(code, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=300
    )


def test_auto_takes_the_engine_and_a_missing_back_end_raises():
    x = torch.ones(1, 3, 1, 4)
    for backend, ran in (("torch", "torch"), ("auto", "cpu")):
        mt.attention(x, x, x, backend=backend)
        assert mt.last_backend() == ran
    with pytest.raises(ValueError, match="backend must be"):
        mt.attention(x, x, x, backend="flash")
    with pytest.raises(ValueError if mt.backends()["cuda"]["available"] else RuntimeError, match="'cuda'"):
        mt.attention(x, x, x, backend="cuda")


def test_a_head_dim_past_the_limit_is_refused_by_the_engine_only():
    x = torch.ones(1, 3, 1, 257)
    with pytest.raises(ValueError, match="256"):
        mt.attention(x, x, x)
    torch.testing.assert_close(mt.attention(x, x, x, backend="torch"), x)


def test_the_environment_forces_an_instruction_set():
    code, lowest = "import ma_core; print(ma_core._build_info()['isa'])", mt.backends()["cpu"]["isas"][-1]
    assert run_python(code, MA_CPU_ISA=lowest).stdout.strip() == lowest
    assert "MA_CPU_ISA" in run_python(code, MA_CPU_ISA="mmx").stderr


@pytest.mark.parametrize("mode", [torch.device("meta"), FakeTensorMode()], ids=["meta", "fake"])
def test_tensors_without_memory(mode):
    with mode:
        q, k, v = (torch.empty(2, *shape, requires_grad=True) for shape in [(5, 4, 8), (7, 2, 8), (7, 2, 3)])
        out = mt.attention(q, k, v, mt.Window(2))
        out.sum().backward()
        assert out.shape == (2, 5, 4, 3) and v.grad.shape == v.shape
        with pytest.raises(ValueError, match="k must have shape"):
            mt.attention(q, v, v)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_exported_and_traced_layers_still_attend():
    layer, (example, x) = mt.MultiheadAttention(8, 2, mt.Window(3)), torch.randn(2, 2, 9, 8)
    with torch.no_grad():
        for recorded in (torch.export.export(layer, (example,)).module(), torch.jit.trace(layer, example)):
            torch.testing.assert_close(recorded(x), layer(x))


def test_the_torch_back_end_visits_only_tiles_that_it_needs():
    seq = 128 * 100
    x = torch.empty(1, seq, 1, 1)
    for pattern, options, tiles in [
        (mt.Window(127), {}, 199),
        (mt.TimeWindow(127), {"times": torch.arange(seq)}, 199),
        (mt.Dense(), {"segments": torch.arange(seq) // 256}, 200),
        (mt.Global(1) & mt.Causal(), {}, 100),
    ]:
        assert sum(map(len, live_tiles(Positions(pattern, Inputs(x, x, x, **options))).values())) == tiles


class Odd(mt.Window):
    def sees(self, i, j, age=None):
        return (j <= i) & (j % 2 == 1)


class Causal(mt.Pattern):  # not the built-in one
    def sees(self, i, j, age=None):
        return (i - j) % 130 == 0


@pytest.mark.parametrize(
    "pattern", [Odd(3), Causal(), Causal() | mt.Window(2)], ids=["child", "namesake", "union"]
)
def test_a_users_pattern_runs_on_torch_and_is_refused_by_the_engine(pattern):
    q, k, v = torch.randn(3, 1, 300, 1, 4)
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*heads_first, pattern.mask(300))
    torch.testing.assert_close(mt.attention(q, k, v, pattern, backend="torch"), expected.transpose(1, 2))
    assert pattern.nnz(300) == pattern.mask(300).sum()
    with pytest.raises(ValueError, match=r"not a built-in pattern.*backend='torch'"):
        mt.attention(q[:, :2], k[:, :2], v[:, :2], pattern)


MILLION_TICKS = """
import re, torch, ma_transformer as mt

def memory(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

def run(ticks):
    q, k, v, grad = (torch.randn(1, ticks, 1, 32) for _ in range(4))
    out = mt.attention(*(x.requires_grad_() for x in (q, k, v)), mt.Financial())
    out.backward(grad)
    return q, k, v, grad, out, q.grad, k.grad, v.grad

run(100)
before = memory("VmRSS")
q, k, v, grad, out, dq, dk, dv = tensors = run(1_000_000)
print((memory("VmHWM") - before) / sum(x.nbytes for x in tensors))

last = q[:, -4:].detach().requires_grad_()
expected = mt.reference_attention(last, k[:, -11_000:].detach(), v[:, -11_000:].detach(), mt.Financial())
torch.testing.assert_close(out[:, -4:], expected)
torch.testing.assert_close(dq[:, -4:], torch.autograd.grad(expected, last, grad[:, -4:])[0])
"""


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_ticks_need_little_more_memory_than_their_tensors():
    result = run_python(MILLION_TICKS)
    assert result.returncode == 0, result.stderr
    assert 0.9 < float(result.stdout) < 2

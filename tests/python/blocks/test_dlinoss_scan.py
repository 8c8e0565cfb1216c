"""run_dlinoss on the CPU's back ends, its arguments, and the modes that it is given."""

import math

import pytest
import torch
from dlinoss_suite import (
    CHUNKED,
    SMALL,
    Case,
    Scan,
    Where,
    assert_within,
    draw,
    each_variant,
    errors,
    found,
    solved,
    widen,
)

from ma_transformer.blocks.linoss.modes import eigenvalues, project, ring_modes, transition, uniform_modes
from ma_transformer.blocks.linoss.scan import run_dlinoss
from ma_transformer.engine import ma_core

CPU = Where("cpu", "cpu")


class TestScan(Scan):
    @pytest.fixture(params=[*ma_core._build_info()["isas"], "torch"])
    def where(self, request):
        before = ma_core._build_info()["isa"]
        ma_core._use_isa(before if request.param == "torch" else request.param)
        yield Where("torch", "cpu") if request.param == "torch" else CPU
        ma_core._use_isa(before)


@each_variant
def test_complex128_is_exact_to_rounding(variant):
    problem, expected = solved(variant, CHUNKED)
    assert_within(1e-11, errors(found(CPU, variant, problem, widen), expected))


def test_the_thread_count_changes_nothing():
    problem, before, results = (
        draw("im", Case(300, 1, 101, state=True, segment=90)),
        torch.get_num_threads(),
        [],
    )
    for threads in (1, 5):
        torch.set_num_threads(threads)
        results.append(found(CPU, "im", problem))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.heavy
def test_it_compiles_without_a_graph_break():
    (inputs, segments, _), expected = solved("ex", SMALL)
    a, g, h, bu, state = (x.clone().requires_grad_() for x in inputs.values())
    results = []
    for scan in (run_dlinoss, torch.compile(run_dlinoss, fullgraph=True, backend="aot_eager")):
        out = scan("ex", a, g, h, bu, state=state, segments=segments)
        results.append([out, *torch.autograd.grad(out.abs().sum(), (a, g, h, bu, state))])
    torch.testing.assert_close(*results)
    assert_within(1e-4, errors({"out": results[1][0].detach()}, {"out": expected["out"]}))


def test_only_the_torch_back_end_has_second_derivatives():
    a, g, h, bu = (widen(x).requires_grad_() for x in draw("imex1", Case(3, 1, 2))[0].values())
    assert torch.autograd.gradgradcheck(lambda a: run_dlinoss("imex1", a, g, h, bu, backend="torch"), a)
    (da,) = torch.autograd.grad(run_dlinoss("imex1", a, g, h, bu).abs().sum(), a, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        da.sum().backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variant": "imex"}, "unknown variant 'imex'"),
        ({"bu": torch.zeros(5, 2, 3)}, "bu must be a complex64"),
        ({"bu": torch.zeros(5, 3) + 0j}, r"bu must have shape \[steps, batch, modes\]"),
        ({"a_diag": torch.ones(4)}, r"a_diag must have shape \[3\]"),
        ({"g_diag": torch.ones(3) + 0j}, "g_diag must be a real"),
        ({"step": 0.5}, "step must be a tensor"),
        ({"step": torch.ones(3, device="meta")}, "step is on meta"),
        ({"state": torch.ones(2, 3) + 0j}, r"state must have shape \[2, 2, 3\]"),
        ({"segments": torch.zeros(2, 5, dtype=torch.int64)}, r"segments must have shape \[5, 2\] or \[5\]"),
        ({"segments": torch.zeros(5)}, "segments must be a whole-number"),
        ({"backend": "cuda"}, "backend 'cuda' cannot run"),
        ({"backend": "fast"}, "backend must be"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    good = dict.fromkeys(("a_diag", "g_diag", "step"), torch.ones(3)) | {"bu": torch.zeros(5, 2, 3) + 0j}
    with pytest.raises((TypeError, ValueError), match=message):
        run_dlinoss(**{"variant": "im"} | good | change)


def lapack_roots(variant, modes):
    return torch.linalg.eigvals(transition(variant, *map(widen, modes))[0].permute(2, 0, 1))


@each_variant
def test_projected_modes_never_grow(variant):
    torch.manual_seed(0)
    wild = torch.randn(3, 100_000) * 10 ** (12 * torch.rand(3, 100_000) - 6)
    edges = torch.tensor([-3e38, -1, 0, 1e-30, 1e-7, 1, 4, 1e9, 3e38])
    modes = project(variant, *torch.cat([wild, torch.cartesian_prod(edges, edges, edges).T], dim=1))
    assert lapack_roots(variant, modes).abs().max() <= 1 + 1e-7


@each_variant
def test_ring_modes_lie_on_the_ring_and_survive_projection(variant):
    torch.manual_seed(0)
    raw_step = torch.randn(2000) / 2
    modes = ring_modes(variant, raw_step.sigmoid(), (0.9, 0.999), (0.1, 3.0))
    roots = lapack_roots(variant, modes)
    for values, (low, high) in ((roots.abs(), (0.9, 0.999)), (roots.angle().abs(), (0.1, 3.0))):
        assert [values.min(), values.max()] == pytest.approx([low, high], abs=1e-2 * (high - low))
    assert all(map(torch.equal, project(variant, modes.a, modes.g, raw_step), modes))
    torch.testing.assert_close(eigenvalues(variant, *modes).abs(), roots[:, 0].abs())


@each_variant
def test_uniform_modes_oscillate_stably(variant):
    torch.manual_seed(0)
    modes = uniform_modes(variant, torch.rand(500) * 0.8 + 0.1, (0, 1), (0, 1))
    roots = lapack_roots(variant, modes)
    assert (roots.imag != 0).all() and roots.abs().max() <= 1 + 1e-9
    assert min(modes.a.min(), modes.g.min()) >= 0 and max(modes.a.max(), modes.g.max()) <= 1


def test_impossible_ranges_are_refused():
    h = torch.full((2,), 0.5)
    with pytest.raises(ValueError, match="r_min"):
        ring_modes("im", h, (0.9, 1.1), (0, math.pi))
    with pytest.raises(ValueError, match="theta_max"):
        ring_modes("im", h, (0.9, 1), (0, 7))
    with pytest.raises(ValueError, match="too few stable oscillators"):
        uniform_modes("ex", h, (0.5, 1), (0, 0))

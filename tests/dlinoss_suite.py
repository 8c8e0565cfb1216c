"""What every back end of run_dlinoss must do. A test file subclasses Scan and supplies `where`."""

import functools
import math
from typing import NamedTuple

import pytest
import torch

from ma_transformer.blocks.linoss.modes import VARIANTS, project, ring_modes
from ma_transformer.blocks.linoss.reference import reference_dlinoss
from ma_transformer.blocks.linoss.scan import run_dlinoss

each_variant = pytest.mark.parametrize("variant", VARIANTS)


class Where(NamedTuple):
    backend: str
    device: str


class Case(NamedTuple):
    steps: int
    batch: int
    modes: int
    state: bool = False
    segment: int = 0  # the mean length of one


# Lengths lie around the sizes of CUDA's slices (12, 16) and tiles (48, 64). It cuts the last one into chunks.
CASES = [
    Case(1, 1, 1),
    Case(1, 2, 3, state=True),
    Case(2, 2, 3, state=True, segment=2),
    Case(9, 3, 17, state=True),
    Case(12, 2, 3, state=True),
    Case(13, 1, 3, state=True, segment=5),
    Case(16, 1, 32, state=True, segment=1),
    Case(17, 5, 7, state=True, segment=4),
    Case(49, 1, 4, state=True),
    Case(66, 1, 300, state=True),
    Case(128, 2, 40, segment=30),
    Case(129, 70, 33, state=True, segment=50),
    Case(1281, 2, 19, state=True, segment=400),
]
SMALL, CHUNKED = Case(17, 5, 7, state=True, segment=4), CASES[-1]


def draw(variant, case, radii=(0.9, 1.0), angles=(0.0, math.pi)):
    "The differentiable inputs by name, the segments, and the gradients of both outputs."
    torch.manual_seed(case.steps)
    steps, batch, modes = case[:3]
    inputs = ring_modes(variant, torch.randn(modes).mul(0.5).sigmoid(), radii, angles)._asdict()
    bu, dout = torch.randn(2, steps, batch, modes, dtype=torch.complex64)
    state, dlast = torch.randn(2, 2, batch, modes, dtype=torch.complex64)
    inputs |= {"bu": bu, "state": state} if case.state else {"bu": bu}
    segments = (torch.rand(steps, batch) < 1 / case.segment).cumsum(0) % 2 if case.segment else None
    return inputs, segments, (dout, dlast)[: 1 + case.state]


def differentiate(scan, variant, inputs, segments, upstream, move):
    leaves = {name: move(x).detach().requires_grad_() for name, x in inputs.items()}
    a, g, h, bu, *_ = leaves.values()
    segments = None if segments is None else segments.to(bu.device)
    outputs = scan(variant, a, g, h, bu, state=leaves.get("state"), segments=segments)
    gradients = torch.autograd.grad(
        outputs[: len(upstream)], list(leaves.values()), [move(x) for x in upstream]
    )
    names = ["out", "last", *(f"d{name}" for name in leaves)]
    return {name: x.detach().cpu() for name, x in zip(names, [*outputs, *gradients], strict=True)}


def widen(x):
    return x.to(torch.promote_types(x.dtype, torch.float64))


def found(where, variant, problem, move=lambda x: x):
    scan = functools.partial(run_dlinoss, return_state=True, backend=where.backend)
    return differentiate(scan, variant, *problem, lambda x: move(x.to(where.device)))


@functools.cache
def solved(variant, case):
    problem = draw(variant, case)
    return problem, differentiate(reference_dlinoss, variant, *problem, widen)


BANDS = {  # radii, angles, tolerance
    "ring": ((0.9, 1.0), (0.0, math.pi), 1e-4),
    "barely damped": ((0.9995, 0.9999), (0.0, math.pi), 1e-4),
    "slow": ((0.999, 0.9999), (1e-3, 1e-2), 1e-4),
    "undamped": ((1.0, 1.0), (0.0, math.pi), 2e-3),
    "undamped and stiff": ((1.0, 1.0), (3.1, 3.13), 2e-3),
}


@functools.cache
def solved_long(variant):
    "Eight modes of each band, over 18,000 steps."
    inputs, segments, upstream = draw(variant, Case(18_000, 1, 8 * len(BANDS)))
    bands = [draw(variant, Case(n + 1, 1, 8), *band[:2])[0] for n, band in enumerate(BANDS.values())]
    problem = inputs | {name: torch.cat([band[name] for band in bands]) for name in "agh"}, segments, upstream
    return problem, differentiate(reference_dlinoss, variant, *problem, widen)


def errors(results, expected, modes=slice(None)):
    "Each result's largest error, as a share of the expected peak."
    return {
        name: float((results[name] - x)[..., modes].abs().max() / x[..., modes].abs().max().clamp(min=1e-2))
        for name, x in expected.items()
    }


def assert_within(tolerance, shares, what=""):
    assert all(share <= tolerance for share in shares.values()), (what, shares)


class Scan:
    @pytest.mark.parametrize(
        ("variant", "response"),
        [
            ("imex1", [0.2, 0.32, 0.352, 0.3072]),
            ("imex2", [0.25, 0.375, 0.375, 0.28125]),
            ("im", [1 / 6, 0.25, 0.2638889, 0.2291667]),
            ("ex", [0, 0.25, 0.4375, 0.515625]),
        ],
    )
    def test_impulse_response(self, where, variant, response):
        modes = torch.tensor([[1.0], [0.5], [0.5]], device=where.device)
        bu = torch.tensor([1 - 2j, 0, 0, 0], device=where.device).view(4, 1, 1)
        out = run_dlinoss(variant, *modes, bu, backend=where.backend)
        torch.testing.assert_close(out.flatten().cpu(), (1 - 2j) * torch.tensor(response))

    @each_variant
    @pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
    def test_equals_the_float64_loop(self, where, variant, case):
        problem, expected = solved(variant, case)
        assert_within(1e-4, errors(found(where, variant, problem), expected))

    @each_variant
    @pytest.mark.heavy
    def test_holds_its_precision_over_18000_steps(self, where, variant):
        problem, expected = solved_long(variant)
        results = found(where, variant, problem)
        for n, (band, (*_, tolerance)) in enumerate(BANDS.items()):
            assert_within(tolerance, errors(results, expected, slice(8 * n, 8 * n + 8)), band)

    @pytest.mark.parametrize(
        "layout",
        [
            lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
            lambda x: x.transpose(0, 2).contiguous().transpose(0, 2),
            lambda x: torch.cat([x, x], dim=2)[..., x.shape[2] :],
            lambda x: x.conj().resolve_conj().conj(),
        ],
        ids=["batch first", "modes first", "a slice", "conjugate bit"],
    )
    def test_any_layout(self, where, layout):
        problem, expected = solved("imex1", CHUNKED)
        results = found(where, "imex1", problem, lambda x: layout(x) if x.ndim == 3 else x)
        assert_within(1e-4, errors(results, expected))

    @each_variant
    def test_nothing_flows_back_in_time_or_across_a_segment(self, where, variant):
        a, g, h, bu = (x.to(where.device) for x in draw(variant, Case(1500, 2, 5))[0].values())
        segments = torch.arange(1500, device=where.device) // 1003
        spoilt = bu.clone()
        spoilt[701] = torch.nan
        clean, out = (
            run_dlinoss(variant, a, g, h, x, segments=segments, backend=where.backend) for x in (bu, spoilt)
        )
        assert torch.equal(out[:701], clean[:701]) and torch.equal(out[1003:], clean[1003:])
        assert out[702:1003].isnan().all()

    @each_variant
    def test_any_finite_raw_parameters_give_finite_results(self, where, variant):
        values = torch.tensor([-3e38, -30, -1e-40, 0, 1e-20, 1, 30, 1e9, 3e38], device=where.device)
        raw = torch.cartesian_prod(values, values, values).T.clone().requires_grad_()
        bu = torch.ones(1100, 1, raw.shape[1], dtype=torch.complex64, device=where.device, requires_grad=True)
        out = run_dlinoss(variant, *project(variant, *raw), bu, backend=where.backend)
        for x in (out, *torch.autograd.grad(out.real.sum(), (raw, bu))):
            assert x.isfinite().all()

    def test_the_last_state_alone_can_be_differentiated(self, where):
        inputs, segments, (dout, dlast) = draw("im", CASES[3])
        expected = differentiate(reference_dlinoss, "im", inputs, segments, (0 * dout, dlast), widen)
        a, g, h, bu, state = (x.to(where.device).requires_grad_() for x in inputs.values())
        last = run_dlinoss("im", a, g, h, bu, state=state, return_state=True, backend=where.backend)[1]
        last.backward(dlast.to(where.device))
        assert_within(1e-4, errors({"dh": h.grad.cpu()}, {"dh": expected["dh"]}))

    @pytest.mark.parametrize("shape", [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
    def test_empty_input(self, where, shape):
        bu, state = (
            torch.ones(s, dtype=torch.complex64, device=where.device) for s in (shape, (2, *shape[1:]))
        )
        modes = torch.ones(3, shape[2], device=where.device)
        out, last = run_dlinoss("imex1", *modes, bu, state=state, return_state=True, backend=where.backend)
        assert out.shape == shape and torch.equal(last, state)

"""The operators of a training step: a table of cases for each, and the tests of every back end."""

import copy
from typing import NamedTuple

import pytest
import torch
from torch import nn

import ma_transformer as mt
from ma_transformer.model.encoder import Transformer
from ma_transformer.model.tickwise import Layers, reference_tickwise, tickwise
from ma_transformer.train.loss import reference_squared_loss, squared_loss
from ma_transformer.train.optimizer import Weight, adamw, reference_adamw


class Case(NamedTuple):
    ticks: tuple[int, ...]
    inputs: int  # 0 leaves a layer out
    width: int
    hidden: int
    outputs: int  # of each part
    parts: int = 1
    stream: bool = True  # whether h is given
    narrow: str = ""  # which of x and y are bfloat16 on a GPU


TICKWISE = {
    "embedding": Case((3, 128), 155, 64, 0, 64, 3, stream=False, narrow="y"),
    "embedding of bfloat16": Case((2, 77), 155, 64, 0, 64, 3, narrow="xy"),
    "between attentions": Case((2, 300), 64, 64, 128, 64, 3, narrow="xy"),
    "head": Case((5, 67), 64, 64, 128, 8, narrow="x"),
    "wide": Case((333,), 128, 128, 512, 128, 3, narrow="xy"),
    "narrow": Case((1, 2, 65), 32, 32, 96, 32, 2),
    "before any mixer": Case((130,), 7, 32, 0, 0, stream=False),
    "after any mixer": Case((70,), 0, 64, 64, 0),
    "norm alone": Case((17,), 0, 128, 0, 0, narrow="y"),
    "ragged sides": Case((129,), 33, 64, 75, 17, 3, narrow="xy"),
    "one tick": Case((1,), 64, 64, 128, 3),
    "many groups": Case((4500,), 5, 32, 32, 1),
    "odd": Case((2, 45), 11, 7, 21, 7, 3),
    "one vector and a bit": Case((100,), 19, 18, 36, 18, 3),
    "width 48": Case((64,), 48, 48, 96, 9),
    "width 3": Case((9,), 1, 3, 1, 1),
}


def relative_error(found, exact):
    return float(
        (found.detach().cpu().double() - exact.detach()).norm() / exact.detach().norm().clamp(min=1e-30)
    )


def draw(case, device):
    "The arguments of a call, and gradients for its outputs."
    torch.manual_seed(0)
    sides = (
        (case.inputs, case.width),
        (case.width, case.hidden),
        (case.hidden, case.width),
        (case.width, case.parts * case.outputs),
    )
    layers = Layers(*(nn.Linear(*side).to(device) if all(side) else None for side in sides))
    x_type, y_type = (
        torch.bfloat16 if device == "cuda" and name in case.narrow else torch.float32 for name in "xy"
    )

    def normal(columns, dtype=torch.float32):
        return (torch.randn(*case.ticks, columns) + 0.25).to(device, dtype)

    x = normal(case.inputs, x_type).requires_grad_() if case.inputs else None
    h = normal(case.width).requires_grad_() if case.stream else None
    upstream = [normal(case.width), *(normal(case.outputs or case.width, y_type) for _ in range(case.parts))]
    return (x, h, layers, case.parts, y_type), upstream


def solved(run, arguments, upstream):
    "The outputs, then every gradient."
    x, h, layers = arguments[:3]
    leaves = [each for each in (x, h, *nn.ModuleList(filter(None, layers)).parameters()) if each is not None]
    outputs = run(*arguments)
    used = [(out, each) for out, each in zip(outputs, upstream, strict=True) if each is not None]
    return [*outputs, *torch.autograd.grad([out for out, _ in used], leaves, [each for _, each in used])]


def rounded(tensor):
    "To bfloat16, with the gradient passed straight through."
    return tensor + (tensor.bfloat16().double() - tensor).detach()


def exactly(arguments, upstream, device):
    "In float64. For a GPU the factors are rounded first, or ReLU would open for other units."

    def widen(each):
        return None if each is None else each.detach().cpu().double().requires_grad_()

    x, h, layers, parts, _ = arguments
    layers = Layers(*(layer and copy.deepcopy(layer).cpu().double() for layer in layers))
    for layer in filter(None, layers if device == "cuda" else ()):
        layer.weight.data = rounded(layer.weight.data)
        layer.register_forward_pre_hook(lambda _, given: rounded(given[0]))
    return solved(reference_tickwise, (widen(x), widen(h), layers, parts), [widen(each) for each in upstream])


def assert_near(found, exact, device):
    errors = [relative_error(*pair) for pair in zip(found, exact, strict=True)]
    assert all(error < (1e-2 if device == "cuda" else 5e-6) for error in errors), errors


def served(case, device):
    if device == "cuda" and case.width not in (32, 64, 128):
        pytest.skip("the plain modules take this width")
    return case


def fresh_weights(shapes, device, dtype=torch.float32):
    torch.manual_seed(0)
    values = [torch.randn(shape).to(device, dtype) for shape in shapes]
    return [
        Weight(each, torch.zeros_like(each), torch.zeros_like(each), each.clone(), 0.1 * (each.ndim > 1))
        for each in values
    ]


ADAMW = {  # the weights' shapes, and the size of a gradient
    "clipped": ([(64, 155), (64,), (3, 5), (), (1,)], 1.0),
    "not clipped": ([(64, 155), (7,)], 1e-3),
    "many weights": ([(n, 3) for n in range(110)], 1.0),
    "large": ([(700, 411), (5,)], 1.0),
}
LOSS = {  # the shape, the columns that are asked for, and the share of labels that are missing
    "default": ((8, 128, 8), 3, 0.1),
    "one number": ((1, 1), 1, 0.0),
    "no labels": ((5, 4), 2, 1.0),
    "large": ((60_001, 5), 5, 0.5),
}
NETWORKS = {
    "default": {},
    "128 by 4": {"width": 128, "layers": 4, "heads": 4},
    "hybrid with decay": {"width": 32, "layers": 3, "mixer": "hybrid", "decay": True},
    "odd": {"width": 9, "heads": 3, "ff_mult": 3},
}


class Step:
    "A subclass has a fixture `device`, which may also choose an instruction set."

    @pytest.mark.parametrize("case", TICKWISE.values(), ids=TICKWISE)
    def test_tickwise_equals_its_reference_and_repeats(self, device, case):
        arguments, upstream = draw(served(case, device), device)
        found = solved(tickwise, arguments, upstream)
        assert_near(found, exactly(arguments, upstream, device), device)
        assert all(map(torch.equal, found, solved(tickwise, arguments, upstream)))
        with torch.no_grad():
            assert all(map(torch.equal, found, tickwise(*arguments)))

    @pytest.mark.parametrize("unused", [0, 2])
    def test_tickwise_with_an_output_unused_and_a_strided_gradient(self, device, unused):
        arguments, upstream = draw(TICKWISE["between attentions"], device)
        upstream[unused], upstream[1] = None, upstream[1][:1].expand_as(upstream[1])
        assert_near(solved(tickwise, arguments, upstream), exactly(arguments, upstream, device), device)

    @pytest.mark.parametrize("name", ["wide", "ragged sides", "one vector and a bit"])
    def test_a_tick_does_not_depend_on_its_place_or_its_neighbours(self, device, name):
        (x, h, *rest), _ = draw(served(TICKWISE[name], device), device)
        whole = tickwise(x, h, *rest)
        for first, end in (0, 1), (3, 8), (29, 100):
            some = x[first:end].clone()
            some[2:3] = torch.nan
            for part, expected in zip(tickwise(some, h[first:end], *rest), whole, strict=True):
                assert part[2:3].isnan().all()
                assert torch.equal(part[:2], expected[first:end][:2]) and torch.equal(
                    part[3:], expected[first:end][3:]
                )

    @pytest.mark.parametrize(("shape", "asked", "missing"), LOSS.values(), ids=LOSS)
    def test_the_loss_equals_its_reference(self, device, shape, asked, missing):
        torch.manual_seed(0)
        given = (
            torch.randn(shape),
            torch.randn(shape).where(torch.rand(shape) >= missing, torch.nan),
            torch.rand(shape[-1]),
        )
        found = squared_loss(*(each.to(device) for each in given), asked)
        assert_near(found, reference_squared_loss(*(each.double() for each in given), asked), "cpu")

    @pytest.mark.parametrize(("shapes", "size"), ADAMW.values(), ids=ADAMW)
    def test_adamw_equals_its_reference(self, device, shapes, size):
        results = []
        for run, where, dtype in (adamw, device, torch.float32), (reference_adamw, "cpu", torch.float64):
            weights, steps = fresh_weights(shapes, where, dtype), torch.tensor(0, device=where)
            for step in range(6):
                gradients = [(size * torch.randn(shape)).to(where, dtype) for shape in shapes]
                gradients[1] = gradients[1] if step % 3 else None
                run(weights, gradients, torch.tensor(0.1 / (step + 1), dtype=dtype, device=where), steps)
            assert steps == 6
            results.append([torch.cat([weight[n].flatten() for weight in weights]) for n in range(4)])
        assert_near(*results, "cpu")

    @pytest.mark.parametrize("settings", NETWORKS.values(), ids=NETWORKS)
    def test_a_fused_network_equals_its_plain_modules(self, device, settings):
        torch.manual_seed(0)
        config = served(mt.ModelConfig(**settings), device)
        modules = nn.ModuleList([Transformer(config, 21), nn.Linear(config.width, 5)])
        inputs = (
            torch.randn(2, 90, 21),
            torch.randint(10**8, (2, 90)).cumsum(1),
            torch.arange(180).view(2, 90) // 70,
        )
        upstream, results = torch.randn(2, 90, 5), []
        for where, dtype in (device, torch.float32), ("cpu", torch.float64):
            encoder, head = modules.to(where, dtype)
            x, times, segments = inputs[0].to(where, dtype), *(each.to(where) for each in inputs[1:])
            with torch.autocast(where, torch.bfloat16, enabled=where == "cuda"):
                assert (encoder.fusion_obstacle(x) is None) == (dtype == torch.float32)
                out = encoder.with_head(head, x, times, segments)
            gradients = torch.autograd.grad(out, list(modules.parameters()), upstream.to(out))
            results.append([out, torch.cat([each.flatten() for each in gradients])])
        forward, backward = map(relative_error, *results)
        assert (
            (forward < 1e-2 and backward < 6e-2) if device == "cuda" else (forward < 5e-6 and backward < 5e-6)
        )

"""The INT4 format and layers, and the CPU's kernels on every instruction set."""

import pytest
import torch
from attention_suite.tools import Backend
from int4_suite import (
    ALIGNED,
    RAGGED,
    Layers,
    assert_right,
    check_table,
    decoded,
    each_dtype,
    experts_and_runs,
    random_problem,
)
from torch import nn

import ma_transformer as mt
from ma_transformer import blocks
from ma_transformer.blocks import MoEINT4, QuantizedLinear, quantize_weights, quantize_weights_moe
from ma_transformer.blocks.int4 import product


class TestLayers(Layers):
    device = "cpu"


@pytest.fixture(params=mt.backends()["cpu"]["isas"])
def isa(request):
    with Backend("cpu", isa=request.param).active():
        yield request.param


@each_dtype
@pytest.mark.parametrize("transposed", [False, True])
def test_kernels(isa, dtype, transposed):
    check_table(ALIGNED + RAGGED, dtype, "cpu", transposed)
    assert blocks.last_int4_kernel() == isa


def test_a_token_gets_the_same_bits_in_any_batch_and_on_any_threads(isa):
    x, operands = random_problem((71, 300, 650, None), torch.float32, "cpu")
    alone, before = (
        torch.cat([product.run_kernel(row, operands) for row in x.split(1)]),
        torch.get_num_threads(),
    )
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert torch.equal(product.run_kernel(x, operands), alone)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_path_for_other_devices(transposed):
    for case in (ALIGNED[2], ALIGNED[8], ALIGNED[9]):
        x, operands = random_problem(case, torch.float32, "cpu", transposed)
        out = torch.full_like(product.run_kernel(x, operands, transposed), torch.nan)
        product._in_torch(x, operands, transposed, out)
        assert_right(out, x, operands, transposed)


def test_the_references_agree_with_the_oracle():
    x, operands = random_problem(ALIGNED[2], torch.float32, "cpu")
    assert torch.equal(blocks.dequantize_weights(*operands[:3], dtype=torch.float64), decoded(*operands[:3]))
    assert_right(blocks.reference_quantized_linear(x, *operands[:4]), x, operands)


def test_ties_go_to_the_even_code():
    assert quantize_weights(torch.tensor([[0.5, 1.5, 2.5, 15]]))[0].tolist() == [[0x20, 0xF2]]


def test_each_row_of_each_expert_has_its_own_scale():
    weights = [torch.tensor([[0, 15.0], [0, 30]]), torch.full((2, 2), -7.5)]
    _, scales, zero_points = quantize_weights_moe(weights)
    assert scales.tolist() == [[1, 2], [0.5, 0.5]] and zero_points.tolist() == [[0, 0], [15, 15]]


def test_state_dicts():
    layer, x = QuantizedLinear.from_linear(nn.Linear(64, 6), group_size=32), torch.randn(3, 64)
    state, fresh = layer.state_dict(), QuantizedLinear(64, 6, bias=True, group_size=32)
    assert list(state) == ["packed_weights", "scales", "zero_points", "bias"]
    assert list(MoEINT4(2, 64, 6).state_dict()) == list(state)[:3]
    for name, wrong in [
        ("zero_points", 0.5),
        ("zero_points", 16),
        ("scales", torch.nan),
        ("packed_weights", 0.0),
    ]:
        with pytest.raises(ValueError, match=f"{name} must be"):
            fresh.load_state_dict(state | {name: state[name] + wrong})
    assert not fresh(x).any()
    fresh.load_state_dict(state)
    assert torch.equal(fresh.half()(x), layer(x))


def test_a_second_derivative():
    layer, x = QuantizedLinear.from_linear(nn.Linear(8, 6)), torch.randn(8)
    weights = decoded(layer.packed_weights, layer.scales, layer.zero_points).float()
    hessian = torch.autograd.functional.hessian(lambda x: layer(x).square().sum() / 2, x)
    assert torch.allclose(hessian, weights.T @ weights, atol=1e-6)


@pytest.mark.heavy
def test_compiles_without_a_break():
    experts, x, *runs = experts_and_runs("cpu")
    linear = QuantizedLinear.from_linear(nn.Linear(24, 4))

    def both(x):
        return linear(experts(x, None, *runs)[None]).square().sum()

    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    assert torch.equal(*(torch.autograd.grad(run(x.requires_grad_()), x)[0] for run in (both, compiled)))


def with_a(value):
    return torch.ones(3, 4).index_fill(0, torch.tensor(2), value)


def routed(counts, offsets):
    return MoEINT4(2, 4, 3)(torch.ones(2, 4), None, torch.tensor(counts), torch.tensor(offsets))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize_weights(torch.ones(2, 5)), "width must be even.* 5"),
        (lambda: QuantizedLinear(5, 2), "width must be even"),
        (lambda: QuantizedLinear(4, 0), "out_features must be at least 1"),
        (lambda: quantize_weights(with_a(torch.nan)), "row 2 of the weights holds NaN"),
        (lambda: quantize_weights(with_a(-torch.inf)), "row 2"),
        (lambda: quantize_weights_moe([with_a(1), with_a(torch.nan)]), "expert 1: row 2"),
        (lambda: quantize_weights_moe([torch.ones(2, 4), torch.ones(2, 6)]), "expert 1 has shape"),
        (lambda: quantize_weights_moe([]), "at least one"),
        (lambda: quantize_weights(torch.ones(4)), "matrix"),
        (lambda: quantize_weights(torch.ones(2, 4), 8), "num_bits must be 4"),
        (lambda: quantize_weights(torch.ones(2, 96), group_size=48), "32, 64, 128 or None"),
        (lambda: quantize_weights(torch.ones(2, 96), group_size=64), "does not divide"),
        (lambda: MoEINT4.from_weights(torch.ones(2, 3, 4), torch.ones(3)), r"bias must have shape \[2, 3\]"),
        (lambda: blocks.dequantize_weights(torch.ones(2, 2).byte(), *torch.ones(2, 3)), "scales has shape"),
        (lambda: blocks.dequantize_weights(*quantize_weights(torch.ones(2, 4)), dtype=torch.int32), "dtype"),
        (
            lambda: QuantizedLinear(4, 2, True).load_state_dict({"bias": torch.ones(2) / 0}),
            "bias must be finite",
        ),
        (lambda: QuantizedLinear(4, 2)(torch.ones(4, 2)), r"x must have shape \[..., 4\]"),
        (lambda: QuantizedLinear(4, 2)(torch.ones(4).double()), "not float64"),
        (lambda: routed([1, 1], [0, 1, 2]), r"input_offsets must have shape \[2\]"),
        (lambda: routed([1.0, 1.0], [0, 1]), "tokens_per_expert must be int32 or int64"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

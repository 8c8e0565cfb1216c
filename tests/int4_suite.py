"""What the INT4 product must do on every device. The oracle decodes the bytes in NumPy, in float64."""

import numpy as np
import pytest
import torch
from torch import nn

from ma_transformer.blocks import MoEINT4, QuantizedLinear, last_int4_kernel, quantize_weights
from ma_transformer.blocks.int4.product import Operands, run_kernel

TOLERANCE = {torch.float32: 2e-6, torch.bfloat16: 6e-3, torch.float16: 8e-4}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE, ids=lambda dtype: str(dtype)[6:])

# Tokens (for each expert, if a list), outputs, width and group size.
ALIGNED = [
    (1, 1, 32, None),
    (1, 130, 4256, None),
    (7, 67, 1152, 128),
    (16, 120, 2240, 64),
    (17, 33, 96, 32),
    (10, 21, 1088, 32),
    (131, 264, 672, None),
    (70, 300, 640, 32),
    ([0, 141, 1, 0, 9], 70, 384, None),
    ([3, 0, 0, 66], 136, 256, 128),
    ([n % 3 for n in range(70)], 9, 64, None),
    (4, 14, 1184, 32),
    (5, 7, 1120, None),
]
RAGGED = [(1, 1, 2, None), (5, 3, 30, None), (130, 67, 70, None), ([2, 0, 19], 13, 1026, None)]


def random_problem(case, dtype, device, transposed=False):
    tokens, outputs, width, group = case
    torch.manual_seed(outputs)
    rows, runs = (outputs,), ()
    if isinstance(tokens, list):  # the last expert's run comes first
        counts = torch.tensor(tokens)
        rows, runs, tokens = (
            (len(counts), outputs),
            (counts, (counts.sum() - counts.cumsum(0)).int()),
            sum(tokens),
        )
    groups = (*rows, width // group) if group else rows
    packed, scales = (
        torch.randint(256, (*rows, width // 2), dtype=torch.uint8),
        0.01 + torch.rand(groups) / 20,
    )
    parts = (
        packed,
        scales,
        torch.randint(16, groups).float(),
        None if transposed else torch.randn(rows),
        *runs,
    )
    x = (torch.randn(tokens, outputs if transposed else width) + 0.5).to(device, dtype)
    return x, Operands(*(part if part is None else part.to(device) for part in parts))


def decoded(packed, scales, zero_points):
    codes = np.empty((*packed.shape[:-1], 2 * packed.shape[-1]))
    codes[..., 1::2], codes[..., 0::2] = np.divmod(packed.cpu().numpy(), 16)
    scales, zero_points = (x.cpu().numpy().reshape(*codes.shape[:-1], -1) for x in (scales, zero_points))
    size = codes.shape[-1] // scales.shape[-1]
    return torch.from_numpy((codes - zero_points.repeat(size, -1)) * scales.repeat(size, -1))


def assert_right(out, x, operands, transposed=False):
    """Each element is held to the size of its own terms, so that one wrong one cannot hide among many."""
    weights, values = decoded(*operands[:3]), x.detach().cpu().double()
    bias = torch.zeros(()) if operands.bias is None else operands.bias.cpu()
    matrices = weights if transposed else weights.mT
    if operands.counts is None:
        expected, size = values @ matrices + bias, values.square() @ matrices.square()
    else:
        expected, size = torch.full((2, *out.shape), torch.nan, dtype=torch.float64)
        for e, (first, count) in enumerate(
            zip(operands.offsets.tolist(), operands.counts.tolist(), strict=True)
        ):
            run = slice(first, first + count)
            expected[run] = values[run] @ matrices[e] + (bias[e] if bias.ndim else 0)
            size[run] = values[run].square() @ matrices[e].square()
    assert out.dtype == x.dtype and out.shape == expected.shape
    rounded = (
        x.is_cuda and operands.scales.ndim == weights.ndim
    )  # a group's rounded scale moves all its terms
    allowed = TOLERANCE[x.dtype] * (expected.abs() + (6 if rounded else 3) * size.sqrt())
    assert ((out.detach().cpu() - expected).abs() <= allowed).all(), last_int4_kernel()


def check_table(cases, dtype, device, transposed=False, kernel=""):
    for case in cases:
        x, operands = random_problem(case, dtype, device, transposed)
        assert_right(run_kernel(x, operands, transposed, kernel), x, operands, transposed)


def experts_and_runs(device, counts=(4, 0, 7)):
    torch.manual_seed(0)
    layer = MoEINT4.from_weights(torch.randn(3, 24, 64, device=device), torch.randn(3, 24, device=device))
    counts = torch.tensor(counts, device=device)
    return layer, torch.randn(int(counts.sum()), 64, device=device), counts, counts.cumsum(0) - counts


def operands_of(layer, *runs):
    return Operands(layer.packed_weights, layer.scales, layer.zero_points, layer.bias, *runs)


BAD_RUNS = [
    ([4, 0, 8], [0, 4, 4], "expert 2 has tokens_per_expert 8 and input_offsets 4, which do not fit 11"),
    ([4, -1, 7], [0, 4, 4], "expert 1 has tokens_per_expert -1"),
    ([4, 0, 7], [-1, 4, 4], "expert 0 .* input_offsets -1"),
    ([2**62, 2**62, 7], [2**62, 0, -(2**63)], "do not fit"),
    ([5, 0, 7], [0, 4, 4], "token 4 to expert 2 and to another"),
    ([3, 0, 7], [0, 4, 4], "token 3 of 11 to no expert"),
    ([4, 0, 6], [0, 4, 4], "token 10 of 11 to no expert"),
]


class Layers:
    """Tests of the public layers; a subclass names the `device`."""

    @each_dtype
    @pytest.mark.parametrize("group", [None, 32])
    def test_linear_and_its_gradient(self, dtype, group):
        torch.manual_seed(0)
        layer = QuantizedLinear.from_linear(nn.Linear(96, 20).to(self.device), group_size=group).to(dtype)
        x = torch.randn(2, 96, 3).to(self.device, dtype).mT.requires_grad_()
        grad = torch.randn(2, 3, 20).to(self.device, dtype)
        out = layer(x)
        out.backward(grad)
        assert out.shape == (2, 3, 20) and layer(x[0, 0]).shape == (20,) and layer(x[:0]).shape == (0, 3, 20)
        assert_right(out.flatten(0, 1), x.flatten(0, 1), operands_of(layer))
        assert_right(x.grad.flatten(0, 1), grad.flatten(0, 1), operands_of(layer)._replace(bias=None), True)

    def test_experts_and_their_gradient(self):
        layer, x, *runs = experts_and_runs(self.device)
        out = layer(x.requires_grad_(), None, *runs, check=True)
        out.backward(grad := torch.randn_like(out))
        assert_right(out, x, operands_of(layer, *runs))
        assert_right(x.grad, grad, operands_of(layer, *runs)._replace(bias=None), True)

    def test_autocast_is_as_for_a_linear_layer(self):
        layer, x = (
            QuantizedLinear.from_linear(nn.Linear(64, 8).to(self.device)),
            torch.randn(3, 64).to(self.device),
        )
        with torch.autocast(self.device, torch.bfloat16):
            out = layer(x)
        assert torch.equal(out, layer(x.bfloat16()))

    def test_experts_without_tokens(self):
        layer, x, *runs = experts_and_runs(self.device, (0, 0, 0))
        assert layer(x, None, *runs, check=True).shape == (0, 24)

    @pytest.mark.parametrize(("counts", "offsets", "message"), BAD_RUNS)
    def test_runs_that_do_not_fit(self, counts, offsets, message):
        layer, x, *_ = experts_and_runs(self.device)
        with pytest.raises(ValueError, match=message):
            layer(x, None, *torch.tensor([counts, offsets], device=self.device), check=x.is_cuda)

    @each_dtype
    def test_a_nan_stays_in_its_token(self, dtype):
        for case in (ALIGNED[2], ALIGNED[4], ALIGNED[6], RAGGED[1]):
            x, operands = random_problem(case, dtype, self.device)
            clean = run_kernel(x, operands)
            x[1] = torch.nan
            out = run_kernel(x, operands)
            assert out[1].isnan().all() and torch.equal(out[0], clean[0]) and torch.equal(out[2:], clean[2:])

    @pytest.mark.parametrize("group", [None, 32, 64, 128])
    def test_every_weight_is_within_half_a_step(self, group):
        torch.manual_seed(0)
        noise, ones = torch.randn(8, 256), torch.ones(1, 256)
        constants = [ones * value for value in (0, 0.03, 0.5, -3, 1e-44, 1e30)]
        weights = torch.cat([*constants, noise, noise + 100, -noise.abs() - 1, noise**5, noise * 1e-40])
        parts = quantize_weights(weights.to(self.device), group_size=group)
        step = parts[1].cpu().double().reshape(len(weights), -1).repeat_interleave(group or 256, 1)
        assert ((decoded(*parts) - weights).abs() <= step * 0.500002).all()
        assert torch.allclose(decoded(*parts)[:6].float(), weights[:6], rtol=2e-7, atol=1e-43)
        assert all(
            map(torch.equal, [part.cpu() for part in parts], quantize_weights(weights, group_size=group))
        )

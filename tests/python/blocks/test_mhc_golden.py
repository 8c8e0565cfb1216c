"""mHC's definition against loops over one token, and the checks of its arguments."""

import math

import pytest
import torch
from mhc_suite import CASES, EPS, SMALL, Case, Pre, Where, draw, expected, manual

from ma_transformer.blocks import mhc_forward_pre


class TestPre(Pre):
    @pytest.fixture
    def where(self):
        return Where("golden", "cpu")


def wide(tensors):
    return [None if t is None else t.double() for t in tensors]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_manual_backward_is_autograd_in_float64(case):
    inputs, seeds = map(wide, draw(case))
    torch.testing.assert_close(
        manual("golden", inputs, seeds), expected(inputs, seeds), rtol=1e-10, atol=1e-10
    )


def test_the_pre_step_follows_its_formulas():
    inputs = wide(draw(Case((1, 1, 2, 3)))[0])
    v, alpha, bias, gamma = (inputs[i].flatten().tolist() for i in (0, 2, 3, 4))
    m = [sum(p * g * u for p, g, u in zip(row, gamma, v, strict=True)) for row in inputs[1].tolist()]
    r = (sum(u * u for u in v) / 6 + EPS["norm_eps"]) ** -0.5
    logits = [alpha[min(j // 2, 2)] * m[j] * r + bias[j] for j in range(8)]
    pre = [1 / (1 + math.exp(-u)) + EPS["hc_eps"] for u in logits[:2]]
    post = [2 / (1 + math.exp(-u)) for u in logits[2:4]]
    h_in = [pre[0] * v[d] + pre[1] * v[3 + d] for d in range(3)]
    found = mhc_forward_pre(*inputs[:4], True, **EPS, gamma=inputs[4])
    for got, want in zip(found, (h_in, post, logits[4:], [r], m, pre), strict=True):
        assert got.flatten().tolist() == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize("name", ["phi", "alpha", "bias", "gamma"])
@pytest.mark.parametrize(
    ("spoil", "error", "says"),
    [
        (lambda t: t[1:], ValueError, "must have shape"),
        (lambda t: t.to("meta"), ValueError, "is on meta"),
        (lambda t: t.bfloat16(), TypeError, "must be torch.float32"),
        (lambda t: t.tolist(), TypeError, "must be a tensor"),
    ],
)
def test_a_bad_weight_is_named(name, spoil, error, says):
    named = dict(zip(("x", "phi", "alpha", "bias", "gamma"), draw(SMALL)[0], strict=True))
    with pytest.raises(error, match=f"^{name} {says}"):
        mhc_forward_pre(**named | {name: spoil(named[name])})

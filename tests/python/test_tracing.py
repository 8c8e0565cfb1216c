"""PyTorch cannot see a kernel write its result, so every way of recording a call must take the operator."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import ma_transformer as mt
from ma_transformer.blocks import DampedLinOSSLayer, QuantizedLinear

LAYERS = {
    "attention": lambda: mt.MultiheadAttention(8, 2, mt.Window(3)),
    "int4": lambda: QuantizedLinear.from_linear(nn.Linear(8, 8)),
    "dlinoss": lambda: DampedLinOSSLayer(4, 8),
}
TRACERS = {
    "jit": lambda layer, x: torch.jit.trace(layer, x, check_trace=False),
    "make_fx": lambda layer, x: make_fx(lambda x: layer(x))(x),
}
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


@pytest.fixture(params=LAYERS)
def layer(request):
    torch.manual_seed(0)
    return LAYERS[request.param]()


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_computes_new_inputs(layer, tracer):
    first, second = torch.randn(2, 1, 6, 8)
    torch.testing.assert_close(TRACERS[tracer](layer, first)(second), layer(second))


def test_no_tangent_is_dropped(layer):
    x = torch.randn(1, 6, 8)
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(NotImplementedError):
        layer(forward_ad.make_dual(x, x))


def test_vmap_is_refused_by_name(layer):
    with pytest.raises(RuntimeError, match=r"does not run under torch\.func's transforms, such as vmap"):
        torch.vmap(layer)(torch.randn(2, 1, 6, 8))

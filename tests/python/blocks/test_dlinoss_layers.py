"""The layers around the scan."""

import pytest
import torch
from dlinoss_suite import each_variant

from ma_transformer.blocks.linoss.layers import DampedLinOSSBackbone, DampedLinOSSBlock, DampedLinOSSLayer
from ma_transformer.blocks.linoss.modes import eigenvalues
from ma_transformer.blocks.linoss.reference import reference_dlinoss


@each_variant
@pytest.mark.parametrize("initialization", ["ring", "uniform"])
def test_the_layer_is_its_formula(variant, initialization):
    torch.manual_seed(0)
    layer = DampedLinOSSLayer(5, 3, variant=variant, initialization=initialization).double()
    x, segments = torch.randn(2, 20, 3, dtype=torch.float64), torch.arange(40).view(2, 20) // 13
    bu = torch.einsum("ph,bth->tbp", torch.view_as_complex(layer.B), x + 0j)
    positions = reference_dlinoss(variant, *layer.modes(), bu, segments=segments.T)[0]
    expected = torch.einsum("hp,tbp->bth", torch.view_as_complex(layer.C), positions).real + layer.D * x
    results = layer(x, segments=segments), expected
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), layer.parameters()) for y in results))


@each_variant
def test_every_variant_starts_on_the_ring(variant):
    torch.manual_seed(0)
    radii = eigenvalues(variant, *DampedLinOSSLayer(1000, 1, variant=variant).modes()).abs().detach()
    assert radii.min() > 0.899 and radii.max() <= 1 and radii.median() == pytest.approx(0.951, abs=0.005)


def test_the_parameters_have_the_established_names():
    shapes = {name: tuple(x.shape) for name, x in DampedLinOSSLayer(5, 3).state_dict().items()}
    assert shapes == {
        "A_diag": (5,),
        "G_diag": (5,),
        "steps": (5,),
        "B": (5, 3, 2),
        "C": (3, 5, 2),
        "D": (3,),
    }


def test_sixteen_bits_stay_out_of_the_scan():
    torch.manual_seed(0)
    layer, x = DampedLinOSSLayer(8, 4, r_min=0.99).bfloat16(), torch.randn(1, 2000, 4).bfloat16()
    narrow, expected = layer(x), layer.float()(x.float())
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(x.float())
    assert narrow.dtype == torch.bfloat16
    assert max((y - expected).norm() / expected.norm() for y in (narrow, mixed)) < 1e-2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DampedLinOSSLayer(4, 4, variant="euler"), "unknown variant 'euler'"),
        (lambda: DampedLinOSSLayer(4, 4, initialization="zeros"), "initialization must be"),
        (lambda: DampedLinOSSLayer(0, 4), "ssm_size must be"),
        (lambda: DampedLinOSSLayer(4, 4, dt_std=float("nan")), "dt_std must be finite"),
        (lambda: DampedLinOSSBlock(4, 4, norm="group"), "norm must be"),
        (lambda: DampedLinOSSBlock(4, 4)(torch.ones(2, 5, 3)), r"x must have shape \[batch, seq, 4\]"),
        (
            lambda: DampedLinOSSBackbone(1, 3, 4, 4)(torch.ones(2, 5, 3), torch.ones(5, 2)),
            "mask must have shape",
        ),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sizes_may_be_numpy_integers():
    backbone = DampedLinOSSBackbone(*torch.tensor([1, 3, 4, 6]).numpy(), norm="layer")
    assert backbone(torch.ones(2, 5, 3)).pooled.shape == (2, 6)

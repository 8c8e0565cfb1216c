"""Routed experts and four-bit weights in the forecaster, in its file and in the stream."""

import copy

import numpy as np
import pytest
import torch

import ma_transformer as mt
from ma_transformer.blocks import dequantize_weights
from ma_transformer.model.container import read_tensors, write_tensors
from ma_transformer.model.experts import RoutedFeedForward, balancing_losses

WINDOW = 7
SHAPES = {
    "plain": {"width": 32},
    "experts": {"width": 32, "experts": 4},
    "ragged": {"width": 18, "experts": 3, "top_k": 1, "ff_mult": 3},
}


@pytest.fixture(scope="module")
def ticks():
    return mt.split(mt.simulate_ticks(5000, seed=1))


@pytest.fixture(scope="module", params=SHAPES)
def model(request, ticks):
    config = mt.ModelConfig(pattern=mt.Window(WINDOW), **SHAPES[request.param])
    model = mt.fit(*ticks[:2], horizons=(5, 20), config=config, epochs=1, device="cpu")
    torch.manual_seed(0)
    model.network.head.weight.data.normal_(std=0.1)  # whatever the blend chose, the blocks must count
    return model


def test_both_ways_to_route_give_the_same_gradients():
    torch.manual_seed(0)
    layer, x = RoutedFeedForward(6, 10, 5, 2).double(), torch.randn(2, 9, 6).double().requires_grad_()
    layer.router.bias.data[3] = -30  # an expert without ticks
    sparse, dense = (
        torch.autograd.grad(layer.train(mode)(x).square().sum(), [x, *layer.parameters()])
        for mode in (True, False)
    )
    assert all(map(torch.allclose, sparse, dense)) and sparse[1].any()


def test_the_balancing_loss_revives_an_expert():
    torch.manual_seed(0)
    layer, x = RoutedFeedForward(8, 8, 4, 1), torch.randn(400, 8)
    layer.router.bias.data[0] = -4
    optimizer = torch.optim.SGD(layer.router.parameters(), lr=1)
    assert (layer.router(x).argmax(1) == 0).sum() == 0
    for _ in range(200):
        with balancing_losses(layer) as losses:
            layer(x)
        losses[0].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert layer.router(x).argmax(1).bincount().min() > 70


def test_quantised_equals_float32_on_the_decoded_weights(model, ticks):
    before = model.predict(ticks[2])
    small, twin = model.quantize(), mt.Forecaster(**vars(model) | {"network": copy.deepcopy(model.network)})
    stored, swapped = small.network.state_dict(), 0
    for name in [key.removesuffix(".packed_weights") for key in stored if key.endswith("packed_weights")]:
        weights = dequantize_weights(
            *(stored[f"{name}.{part}"] for part in ("packed_weights", "scales", "zero_points"))
        )
        targets = [name] if weights.ndim == 2 else [f"{name}.{n}" for n in range(len(weights))]
        for target, matrix in zip(targets, weights.reshape(-1, *weights.shape[-2:]), strict=True):
            twin.network.get_submodule(target).weight.data = matrix
        swapped += 1
    assert swapped == 8 and "INT4" in repr(small) and model.predict(ticks[2]).equals(before)
    assert_equal_but_for_ties(small.predict(ticks[2]), twin, ticks[2])


def assert_equal_but_for_ties(found, model, table):
    """Rows within reach of a near-tie in routing are left out, and there must be few."""
    close = np.zeros(len(table), bool)

    def note(router, inputs, scores):
        best = scores[: len(table)].topk(model.config.top_k + 1).values
        close[:] |= (best[:, -2] - best[:, -1] < 1e-5).numpy()

    routers = [layer.router for layer in model.network.modules() if isinstance(layer, RoutedFeedForward)]
    hooks = [router.register_forward_hook(note) for router in routers]
    expected = model.predict(table)
    for hook in hooks:
        hook.remove()
    reached = np.convolve(close, np.ones(model.config.layers * WINDOW + 1))[: len(table)] > 0
    assert close.sum() <= 3
    np.testing.assert_allclose(
        found[~reached], expected[~reached], atol=2e-5 * expected.std().max(), rtol=1e-4
    )


@pytest.mark.parametrize("group_size", ["float32", None, 32, 64])
def test_saves_loads_and_streams(model, ticks, group_size, tmp_path):
    model = model if group_size == "float32" else model.quantize(group_size=group_size)
    model.save(tmp_path / "model.safetensors")
    loaded = mt.load(tmp_path / "model.safetensors")
    assert loaded.predict(ticks[2]).equals(model.predict(ticks[2]))
    assert_equal_but_for_ties(loaded.stream().replay(ticks[2]), model, ticks[2])


def test_later_ticks_change_no_bit(model, ticks):
    for subject in (model, model.quantize()):
        assert subject.predict(ticks[2].iloc[:333]).equals(subject.predict(ticks[2]).iloc[:333])


def test_a_file_with_other_zero_points_is_refused(model, tmp_path):
    model.quantize().save(path := tmp_path / "model.safetensors")
    description, tensors = read_tensors(path, "model", 2)
    tensors["blocks.0.attention.out.zero_points"] += 0.5
    write_tensors(path, "model", 2, description, tensors)
    with pytest.raises(ValueError, match=r"not a usable model.*zero_points must be whole numbers"):
        mt.load(path)


def test_oscillators_with_experts_stream_in_four_bits(ticks):
    config = mt.ModelConfig(width=32, mixer="hybrid", experts=2)  # both are chosen, so there are no ties
    model = mt.fit(*ticks[:2], horizons=5, config=config, epochs=1, device="cpu").quantize()
    model.network.head.weight.data.fill_(0.1)[:, ::2] *= -1
    expected = model.predict(ticks[2])
    np.testing.assert_allclose(model.stream().replay(ticks[2]), expected, atol=1e-4 * expected.std().max())


def test_what_cannot_be_done(model, ticks):
    with pytest.raises(ValueError, match="quantised already"):
        model.quantize().quantize()
    with pytest.raises(ValueError, match="group_size must be 32, 64, 128 or None"):
        model.quantize(group_size=16)
    with pytest.raises(ValueError, match="cannot be float16"):
        model.quantize().stream(weights="float16")
    with pytest.raises(ValueError, match=r"top_k \(3\) cannot be more than experts \(2\)"):
        mt.ModelConfig(experts=2, top_k=3)


def test_autocast_leaves_a_forecast_alone(model, ticks):
    expected = model.predict(ticks[2])
    with torch.autocast("cpu", torch.bfloat16):
        assert model.predict(ticks[2]).equals(expected)


def test_quantising_keeps_the_count_of_weights_and_takes_a_numpy_size(model, tmp_path):
    model.quantize(group_size=np.int64(32)).save(tmp_path / "small.safetensors")
    assert repr(mt.load(tmp_path / "small.safetensors")) == repr(model).replace(
        "0), t", "0), quantised to INT4, t"
    )

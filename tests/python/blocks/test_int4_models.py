"""Swapping a whole model's linear layers, and its file."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from ma_transformer.blocks import QuantizedLinear, load_quantized, quantize_model, save_quantized

VERSION_1 = Path(__file__).with_name("int4_version_1.safetensors")


def make(width=64):
    layers = [
        nn.Linear(width, 6),
        nn.LayerNorm(6),
        nn.Linear(6, 32),
        nn.Sequential(nn.Linear(32, 32, bias=False)),
    ]
    model = nn.Sequential(nn.Embedding(5, width), *layers, nn.Linear(32, width), nn.Linear(width, 5))
    model[-1].weight = model[0].weight
    return model


def swapped(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ["1", "4.0", "5"]), ({"group_size": None}, ["1", "3", "4.0", "5"]), ({"skip": ["4", "*5"]}, ["1"])],
)
def test_a_saved_model_comes_back_whole(tmp_path, options, expected):
    model = quantize_model(make(), **options)
    save_quantized(model, tmp_path / "model")
    twin = load_quantized(make(), tmp_path / "model")
    assert swapped(model) == swapped(twin) == expected and twin[-1].weight is twin[0].weight
    assert torch.equal(twin(torch.arange(5)), model(torch.arange(5)))


def test_a_file_of_version_1_opens():
    model = load_quantized(
        nn.Sequential(nn.Linear(64, 2)), VERSION_1
    )  # rows of 0..15 and of its negative; bias 1, 2
    torch.testing.assert_close(model(torch.ones(64)), torch.tensor([481.0, -478.0]))


def test_pytorchs_own_transformer_layers_keep_working():
    model = nn.Sequential(nn.TransformerEncoderLayer(32, 2, 32, batch_first=True), nn.Linear(32, 4)).eval()
    with torch.no_grad():
        assert quantize_model(model)(torch.ones(1, 3, 32)).shape == (1, 3, 4) and swapped(model) == ["1"]


def test_a_refusal_leaves_the_model(tmp_path):
    save_quantized(quantize_model(make(32)), tmp_path / "narrow")
    (tmp_path / "cut").write_bytes((tmp_path / "narrow").read_bytes()[:-9])
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    model = make()
    for name, message in {"narrow": "another model", "cut": "damaged", "foreign": "not written by"}.items():
        with pytest.raises(ValueError, match=f"{name} .*{message}"):
            load_quantized(model, tmp_path / name)
    with pytest.raises(ValueError, match="'head', which names no module"):
        quantize_model(model, skip=["head"])
    with pytest.raises(ValueError, match=r"no nn\.Linear"):
        quantize_model(nn.Linear(32, 32))
    model[5].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        quantize_model(model)
    assert not swapped(model)


def test_slips_are_named(tmp_path):
    save_quantized(quantize_model(make()), tmp_path / "model")
    with pytest.raises(ValueError, match="meta device"):
        load_quantized(make().to("meta"), tmp_path / "model")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        load_quantized(make(), tmp_path)
    with pytest.raises(ValueError, match="32, 64, 128 or None, not 48"):
        quantize_model(make(), group_size=48)
    for function in (save_quantized, load_quantized):
        with pytest.raises(TypeError, match="model must be"):
            function(tmp_path / "model", make())

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from markets import small_model

import ma_transformer as mt
from ma_transformer.model.container import read_tensors, write_tensors

HERE = Path(__file__).parent
STORED = HERE / "version_1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "settings", [{}, {"labels": "classes"}, {"pattern": mt.TimeWindow("2s"), "decay": True}], ids=str
)
def test_a_loaded_model_forecasts_the_same(settings, path):
    model, ticks = small_model(**settings), mt.simulate_ticks(500, seed=1)
    model.save(path)
    loaded = mt.load(path)
    assert loaded.predict(ticks).equals(model.predict(ticks))
    assert loaded.config == model.config and loaded.history.equals(model.history)


def test_a_file_of_version_1_forecasts_what_it_did_when_it_was_written():
    ticks = pd.read_parquet(HERE / "version_1.parquet")
    model = mt.load(STORED)
    expected = ticks[model.outputs]
    np.testing.assert_allclose(model.predict(ticks), expected, atol=1e-4 * expected.std().min())


def test_no_damage_goes_unnoticed(path):
    whole, rng = STORED.read_bytes(), np.random.default_rng(0)
    header = int.from_bytes(whole[:8], "little")
    for at in [*range(8), *rng.integers(header - 8, size=60), *rng.integers(header + 8, len(whole), 30)]:
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.safetensors"):
                mt.load(path)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda d, t: d.update(version=99), "upgrade ma-transformer"),
        (lambda d, t: d.pop("horizons"), "lacks 'horizons'"),
        (lambda d, t: d["config"].update(width=8192, layers=128), "more weights than it holds"),
        (lambda d, t: d["features"]["inputs"][0].update(signal="tomorrow"), "'tomorrow' is unknown"),
        (lambda d, t: d["scales"].pop(), "one finite scale for each horizon"),
        (lambda d, t: t.pop("head.bias"), r"head\.bias"),
        (lambda d, t: t["head.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_a_sound_container_with_wrong_contents_is_refused(change, message, path):
    description, tensors = read_tensors(STORED, "model", 1)
    change(description, tensors)
    write_tensors(path, "model", 1, description, tensors)
    with pytest.raises(ValueError, match=message):
        mt.load(path)


def test_other_files_are_refused(path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        mt.load(path)
    torch.save({"weight": torch.ones(3)}, path)
    with pytest.raises(ValueError, match="is not a model file"):
        mt.load(path)
    safetensors.torch.save_file({"weight": torch.ones(3)}, path)
    with pytest.raises(ValueError, match="not a model of ma-transformer"):
        mt.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        mt.load(STORED).save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"old"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    small_model().save("~/model.safetensors")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert mt.load("~/model.safetensors").config == small_model().config


def test_settings_may_be_left_out_but_not_misspelt():
    assert mt.ModelConfig.from_dict({"width": 32}) == mt.ModelConfig(width=32)
    with pytest.raises(ValueError, match="no setting 'wdth'"):
        mt.ModelConfig.from_dict({"wdth": 32})

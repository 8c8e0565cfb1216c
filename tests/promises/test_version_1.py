"""Models of every kind as version 1 stored them, with what they forecast then on simulated ticks.

Each has a snapshot of its stream after 150 test ticks. `midway` is a checkpoint after two of four epochs.
`large` is one after the first of two pools.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import book, gap

import ma_transformer as mt
from ma_transformer.features import signals
from ma_transformer.model import network

STORED = Path(__file__).with_name("version_1")
MODELS = ["far_lags", "hybrid", "classes", "int4"]
TICKS = pd.read_parquet(STORED / "ticks.parquet")
TRAIN, VALID, TEST = TICKS[:1000], TICKS[1000:1300], TICKS[1300:]


def expected(name):
    forecasts = pd.read_parquet(STORED / "forecasts.parquet").filter(like=f"{name}.")
    return forecasts.rename(columns=lambda column: column.removeprefix(f"{name}."))


def assert_same(found, wanted):
    assert list(found) == list(wanted) and found.isna().equals(wanted.isna()) and gap(found, wanted) < 2e-4


@pytest.fixture(params=["today", "with a signal and a tap more"])
def release(request, monkeypatch):
    if request.param != "today":
        table, formulas = signals._table, signals._quote_signals
        monkeypatch.setattr(signals, "_table", lambda *book: [("new", True, (4,), ""), *table(*book)])
        monkeypatch.setattr(signals, "_quote_signals", lambda *rows: formulas(*rows) | {"new": rows[0][0]})
        monkeypatch.setattr(network.choose_taps, "__defaults__", ((*network.TAPPED, "move"),))


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_forecasts_what_it_did_and_does_so_when_saved_again(name, tmp_path):
    model = mt.load(STORED / f"{name}.safetensors")
    assert_same(model.predict(TEST), expected(name))
    model.save(tmp_path / "again")
    assert_same(mt.load(tmp_path / "again").predict(TEST), expected(name))


@pytest.mark.parametrize("name", MODELS)
def test_a_stream_goes_on_from_its_snapshot(name):
    stream = mt.load(STORED / f"{name}.safetensors").stream()
    stream.restore((STORED / f"{name}.snapshot").read_bytes())
    assert_same(stream.replay(TEST[150:], resume=True), expected(name)[150:])


@pytest.mark.usefixtures("release")
@pytest.mark.filterwarnings("ignore:the forecast of")
def test_a_fit_goes_on_from_the_middle_to_the_model_that_it_would_have_made(tmp_path):
    config = mt.ModelConfig(width=8, layers=1, heads=2, ff_mult=1, pattern=mt.Financial(16, 20, 2, 3))
    settings = {"features": ["mine"], "labels": "classes", "epochs": 4, "batch_ticks": 256, "device": "cpu"}
    checkpoint = shutil.copy(STORED / "midway.checkpoint", tmp_path)
    model = mt.fit(TRAIN, VALID, (5, "2s"), config=config, checkpoint=checkpoint, **settings)
    assert_same(model.predict(TEST), expected("midway"))


def test_a_fit_of_a_large_table_goes_on_from_its_first_pool(tmp_path):
    rows = np.arange(532_000)
    ticks = book(100 + (rows * rows // 977 % 11 + rows // 7 % 5) / 100, size=np.nan)
    checkpoint = shutil.copy(STORED / "large.checkpoint", tmp_path)
    config = mt.ModelConfig(width=8, layers=1, heads=1, ff_mult=1)
    settings = {"epochs": 1, "batch_ticks": 16384, "device": "cpu", "checkpoint": checkpoint}
    model = mt.fit(ticks[:530_000], ticks[530_000:], 5, config=config, **settings)
    assert_same(model.predict(ticks[-200:]), pd.read_parquet(STORED / "large.parquet"))

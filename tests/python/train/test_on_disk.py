"""Ticks on disk give what the same table gives, and are never read whole."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from markets import TINY, quick_fit

import ma_transformer as mt
from ma_transformer import forecaster
from ma_transformer.data.folder import TickFolder
from ma_transformer.data.merged import sample_by_symbol
from ma_transformer.research import study
from ma_transformer.research.study import run_study
from ma_transformer.train import plan, pools

TICKS = mt.simulate_ticks(24_000, symbols=2, sessions=2, levels=2)
SETTINGS = {"config": mt.ModelConfig(**TINY), "epochs": 2, "device": "cpu", "threshold": 0.001}


@pytest.fixture(scope="module")
def handle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk") / "ticks"
    mt.convert_ticks(TICKS, folder)
    return mt.open_ticks(folder)


@pytest.fixture
def reads(monkeypatch):
    "Shrinks every bound to 4,096 rows, and lists the sizes of the tables that are read."
    for module, name in (
        (plan, "POOL_ROWS"),
        (pools, "POOL_ROWS"),
        (forecaster, "_TABLE"),
        (study, "_TEST_ROWS"),
    ):
        monkeypatch.setattr(module, name, 4096)
    monkeypatch.setattr(sample_by_symbol, "__defaults__", (4096, 16))
    sizes, read = [], TickFolder.__getitem__

    def counted(self, rows):
        table = read(self, rows)
        sizes.append(len(table))
        return table

    monkeypatch.setattr(TickFolder, "__getitem__", counted)
    return sizes


def test_fit_and_predict(handle, reads, tmp_path):
    model, forecast = quick_fit(handle), quick_fit(TICKS).predict(TICKS)
    model.predict(handle, out=tmp_path / "forecast.parquet")
    assert model.predict(handle).equals(forecast) and model.training["simulated"]
    assert pd.read_parquet(tmp_path / "forecast.parquet")[model.outputs].equals(forecast)
    assert max(reads) <= 4096


def test_baselines_scores_and_backtest(handle):
    def results(ticks):
        train, valid, test = mt.split(ticks)
        forecast = mt.baselines(train, valid, test, 10, which="ridge")["ridge"]
        trades = mt.backtest(forecast["h10"], test, latency="1ms", fee_bps=0.3, threshold=0.002).trades
        return forecast, mt.evaluate(forecast, test, by="symbol"), trades

    for found, expected in zip(results(handle), results(TICKS), strict=True):
        assert len(expected) > 1
        pd.testing.assert_frame_equal(found, expected)


def test_a_study_in_several_tables_adds_up_to_the_whole(handle, reads, monkeypatch):
    monkeypatch.setattr("ma_transformer.trading.replay._TABLE_ROWS", 4096)
    result = run_study(handle, 10, **SETTINGS)
    assert max(reads) <= 4096 and "tables of 4,096 rows" in result.notes[0]

    test = mt.split(TICKS)[2]
    forecast = result.model.predict(test)
    cut = test.assign(session=2 * test["session"] + (np.arange(len(test)) >= 4096))
    scores = ["ic", "r2", "f1", "mcc", "n"]
    np.testing.assert_allclose(
        result.scores.xs("model", level="method")[scores], mt.evaluate(forecast, cut)[scores], atol=1e-4
    )
    whole = mt.backtest(forecast["h10"], test, latency="1ms", fee_bps=0.3, threshold=0.001)
    assert result.backtests["h10"].summary() == pytest.approx(whole.summary()) and len(whole.trades) > 20
    np.testing.assert_allclose(result.backtests["h10"].by_latency(), whole.by_latency())


def test_files_of_one_number_on_other_days_are_read_apart(tmp_path):
    days = [TICKS[TICKS["session"] == n].reset_index(drop=True) for n in (0, 1)]
    first, second = (mt.convert_ticks(day, tmp_path / str(n)).path for n, day in enumerate(days))
    manifest, later = (json.loads((folder / "_ticks.json").read_text()) for folder in (first, second))
    shutil.copytree(second, first, dirs_exist_ok=True)
    (first / "_ticks.json").write_text(
        json.dumps(manifest | {"pieces": manifest["pieces"] + later["pieces"]})
    )
    assert mt.open_ticks(first)[:]["time"].tolist() == pd.concat(days)["time"].tolist()

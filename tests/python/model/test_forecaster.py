import io

import numpy as np
import pandas as pd
import pytest
import torch
from markets import ic, other_future, random_model, scaled, small_model, without_side

import ma_transformer as mt
from ma_transformer import forecaster
from ma_transformer.model import inference

TICKS = mt.simulate_ticks(6000, seed=1)
CONFIGS = {
    "window": {},
    "timed": {"pattern": mt.TimeWindow("2s"), "decay": True},
    "far": {"pattern": mt.Financial(16, 100, 2, 3) | mt.Dilated(4, 7)},
    "causal": {"pattern": mt.Causal()},
}
each_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)


@each_config
@pytest.mark.parametrize("row", [1, 1001, 4097])
def test_later_ticks_leave_earlier_forecasts_bit_equal(config, row):
    model = small_model(**config)
    forecast, changed = model.predict(TICKS), model.predict(other_future(TICKS, row))
    assert changed[:row].equals(forecast[:row]) and not changed[row:].equals(forecast[row:])
    assert model.predict(TICKS[:row]).equals(forecast[:row])


@each_config
def test_small_pieces_give_the_forecast_of_one_pass(config, monkeypatch):
    model, ticks = small_model(**config), mt.simulate_ticks(3000, seed=2, sessions=2)
    whole = model.predict(ticks)
    monkeypatch.setattr(inference, "_PIECE", 64)
    monkeypatch.setattr(forecaster, "_TABLE", 500)
    np.testing.assert_allclose(model.predict(ticks), whole, atol=1e-4 * whole.std().min())


@each_config
def test_no_window_spans_a_join_of_two_days_or_two_symbols(config):
    model, ticks = small_model(**config), mt.simulate_ticks(2000, seed=2, sessions=2, symbols=2)
    apart = pd.concat([model.predict(session) for _, session in ticks.groupby("session")])
    np.testing.assert_allclose(model.predict(ticks), apart, atol=1e-4 * apart.std().min())


def test_the_forecast_is_on_the_index_of_the_ticks_and_finite_from_the_first_row():
    ticks = TICKS[:300].set_axis([f"row {n // 2}" for n in range(300)])
    forecast = small_model().predict(ticks)
    assert forecast.index.equals(ticks.index) and list(forecast) == ["h10", "h50"]
    assert np.isfinite(forecast).all(axis=None) and mt.last_backend() == "cpu"


@pytest.mark.parametrize("factor", [1e-5, 1e4])
def test_the_forecast_is_in_price_units(factor):
    forecast = small_model().predict(TICKS)
    found = small_model().predict(scaled(TICKS, factor)) / factor
    np.testing.assert_allclose(found, forecast, atol=1e-3 * forecast.std().min())


@pytest.mark.parametrize("labels", ["change", "classes"])
def test_an_empty_side_poisons_no_later_forecast(labels):
    model, empty = small_model(labels), np.r_[0:5, 1000:1100]
    ticks = without_side(TICKS, empty)
    forecast = model.predict(ticks)
    assert list(np.flatnonzero(~np.isfinite(forecast).all(axis=1))) == list(empty)
    assert forecast[1100:].corrwith(model.predict(TICKS)[1100:]).min() > 0.95
    assert ic(model, ticks)["h10"] > 0.1


def test_classes_are_probabilities():
    forecast = small_model("classes").predict(TICKS)
    assert list(forecast)[:3] == ["h10_down", "h10_flat", "h10_up"]
    np.testing.assert_allclose(forecast.filter(like="h50").sum(axis=1), 1)


def test_forecasts_written_to_a_file_are_those_returned(tmp_path):
    model, text = small_model(), io.StringIO()
    model.predict(TICKS, out=tmp_path / "forecast.parquet")
    model.predict(TICKS, out=text)
    stored = pd.read_parquet(tmp_path / "forecast.parquet")
    assert stored["time"].equals(TICKS["time"]) and stored[model.outputs].equals(model.predict(TICKS))
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(text.getvalue()))[model.outputs], stored[model.outputs]
    )


def test_bad_input():
    model = small_model()
    with pytest.raises(ValueError, match="lack columns that the model reads: bid_px_01"):
        model.predict(mt.simulate_ticks(100, levels=1))
    with pytest.raises(ValueError, match="no rows"):
        model.predict(TICKS[:0])
    with pytest.raises(TypeError, match="ticks must be a DataFrame"):
        model.predict(TICKS.to_numpy())
    with pytest.raises(ValueError, match=r"out must end in \.parquet or \.csv"):
        model.predict(TICKS, out="forecast.xlsx")
    with pytest.raises(ValueError, match="is not available"):
        model.to(f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"pattern": mt.Window(3, 1)}, "sees the future"),
        ({"pattern": "window"}, "pattern must be"),
        ({"width": 30, "heads": 4}, "multiple of heads"),
        ({"layers": 0}, "layers"),
        ({"dropout": 1}, "dropout"),
        ({"decay": "yes"}, "decay"),
    ],
)
def test_bad_config(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.ModelConfig(**settings)


@pytest.mark.parametrize("size", [0.0, np.nan])
def test_a_model_that_reads_sizes_warns_of_ticks_without_any(size):
    ticks = mt.simulate_ticks(200)
    with pytest.warns(UserWarning, match="these ticks have none"):
        small_model().predict(ticks.assign(**dict.fromkeys(ticks.filter(like="_sz_"), size)))


@pytest.mark.parametrize("kept", [1, 333, 1024])
def test_no_bit_of_a_forecast_depends_on_the_ticks_of_another_session(kept, monkeypatch):
    monkeypatch.setattr("ma_transformer.forecaster._TABLE", 3000)
    ticks = mt.simulate_ticks(10_000, symbols=2)
    model = random_model(ticks)
    assert model.predict(ticks.drop(range(kept, 5000)))[kept:].equals(model.predict(ticks)[5000:])

import numpy as np
import pandas as pd
import pytest
from markets import book, random_walk
from sklearn.metrics import f1_score, matthews_corrcoef

import ma_transformer as mt
from ma_transformer.data.simulate import best_forecast
from ma_transformer.features.targets import make_labels

WALK = random_walk(5000)
CHANGE = WALK["bid_px_00"].shift(-10) - WALK["bid_px_00"]
FORECAST = (0.3 * CHANGE.fillna(0) + np.random.default_rng(1).normal(0.003, 0.01, 5000)).rename("h10")


def test_scores_equal_those_of_numpy_and_scikit_learn():
    f, y = FORECAST[:-10], CHANGE[:-10]
    label, call = np.sign(y) * (y.abs() >= 0.05 / 4), np.sign(f) * (f.abs() >= 0.05 / 8)
    expected = {
        "ic": np.corrcoef(f, y)[0, 1],
        "r2": 1 - ((y - f) ** 2).sum() / (y**2).sum(),
        "f1": f1_score(label, call, average="macro"),
        "mcc": matthews_corrcoef(label, call),
        "f1_majority": f1_score(label, np.full(len(y), label.mode()[0]), average="macro"),
        "slope": np.linalg.lstsq(f.to_frame(), y)[0][0],
        "n": 4990,
    }
    assert mt.evaluate(FORECAST, WALK).loc["h10", list(expected)].to_dict() == pytest.approx(expected)


def test_r2_is_against_zero_and_not_against_the_mean():
    trend = book(np.arange(100.0))
    scores = mt.evaluate(pd.DataFrame({"h1": [0.5] * 100, "h2": 0.0}), trend)
    assert list(scores["r2"]) == pytest.approx([0.75, 0]) and list(scores["ic"]) == [0, 0]


def test_calibration_of_probabilities_by_hand():
    ticks = book(np.cumsum([0] + [1, 1, 1, -1] * 25))  # up three times in four
    forecast = pd.DataFrame({"h1_down": 0.05, "h1_flat": 0.0, "h1_up": 0.95}, ticks.index)
    assert mt.evaluate(forecast, ticks).loc["h1", "ece"] == pytest.approx(0.2)


def test_intervals_allow_for_overlapping_labels():
    covered = 0
    for seed in range(40):
        ticks = random_walk(10_000, seed)
        scores = mt.evaluate(ticks["bid_sz_00"].ewm(span=50).mean().rename("h50"), ticks).loc["h50"]
        covered += scores["ic_low"] < 0 < scores["ic_high"]
        assert scores["ic_high"] - scores["ic_low"] < 0.35
    assert covered >= 33  # intervals from single rows would cover 0 about one time in four


@pytest.mark.parametrize("labels", ["deeplob", "tlob"])
def test_leaky_labels_are_shown_with_the_score_of_a_past_only_rule(labels):
    scores = mt.evaluate(0 * FORECAST, WALK, labels=labels).loc["h10"]
    mid, label = WALK["bid_px_00"], make_labels(WALK, 10, labels)["h10"].dropna()
    known = (mid - mid.rolling(10).mean())[label.index]
    expected = f1_score(label, np.sign(known) * (known.abs() >= 0.05 / 4), average="macro")
    assert scores["f1_past_only"] == pytest.approx(expected) and expected > 0.5


def test_scores_by_symbol_hour_and_spread():
    ticks = mt.simulate_ticks(8000, symbols=2)
    forecast = best_forecast(ticks, [10])
    for symbol, part in ticks.groupby("symbol"):
        alone = mt.evaluate(forecast.loc[part.index], part).loc["h10"]
        assert mt.evaluate(forecast, ticks, by="symbol").loc["h10", symbol].equals(alone.rename(None))
    wide = (ticks["ask_px_00"] - ticks["bid_px_00"] > 0.02) & make_labels(ticks, 10)["h10"].notna()
    assert mt.evaluate(forecast, ticks, by="spread")["n"]["h10", "wide"] == wide.sum()
    slow = WALK.assign(time=pd.date_range("2024-01-02 09:00", periods=5000, freq="s", tz="UTC"))
    assert mt.evaluate(FORECAST, slow, by="hour")["n"]["h10"].to_dict() == {9: 3600, 10: 1390}


def test_simulated_results_say_so():
    ticks = mt.simulate_ticks(500)
    assert "simulated" in repr(mt.evaluate(best_forecast(ticks), ticks))
    assert "simulated" not in repr(mt.evaluate(FORECAST, WALK))


@pytest.mark.parametrize(
    "forecast, message",
    [
        (FORECAST.to_numpy(), "must be a DataFrame or Series"),
        (FORECAST.rename("alpha"), "named after their horizons"),
        (FORECAST.set_axis(WALK.index + 7), "not on the index of the ticks"),
        (FORECAST.astype(str), "must hold numbers"),
        (FORECAST / 0, "infinite"),
        (FORECAST.rename("h10_up"), "needs the probabilities"),
    ],
)
def test_bad_forecasts(forecast, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.evaluate(forecast, WALK)


@pytest.mark.parametrize(
    "by, change",
    [
        ("regime", {"regime": np.where(np.arange(5000) % 2, "calm", None)}),
        ("symbol", {"symbol": None}),
        ("spread", {"symbol": None}),
        ("spread", {"ask_px_00": WALK["ask_px_00"].where(np.arange(5000) % 4 == 0, WALK["bid_px_00"])}),
    ],
)
def test_a_breakdown_leaves_no_row_out(by, change):
    assert mt.evaluate(FORECAST, WALK.assign(**change), by=by)["n"].sum() == 4990


def test_a_breakdown_of_no_labels_says_so():
    scores = mt.evaluate(FORECAST[:5], WALK[:5], by="hour")
    assert scores["n"].tolist() == [0] and "no row has" in scores["note"].iloc[0]

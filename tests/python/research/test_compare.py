import numpy as np
import pandas as pd
import pytest
from markets import book
from scipy.signal import lfilter

import ma_transformer as mt
from ma_transformer.data import best_forecast, make_labels

TICKS = mt.simulate_ticks(10_000, levels=1, sessions=1)
BEST = best_forecast(TICKS, (10, 50))


def noisy(forecast, seed):
    "Plus noise that lasts some twenty ticks, as a model's errors do."
    noise = lfilter([0.3], [1, -0.95], np.random.default_rng(seed).normal(size=forecast.shape), axis=0)
    return forecast + noise * forecast.std().to_numpy()


def test_the_interval_covers_a_true_lead_of_zero_in_about_95_of_100_trials():
    covered = []
    for trial in range(200):
        table = mt.compare({name: noisy(BEST[["h10"]], [trial, name]) for name in (0, 1)}, TICKS)
        covered.append(table["lead_low"].iloc[1] <= 0 <= table["lead_high"].iloc[1])
    assert 0.92 <= np.mean(covered) <= 0.98


def test_leads_are_differences_of_correlations_on_the_rows_that_all_have():
    first, second = noisy(BEST, 0), BEST[["h50", "h10"]][2000:]
    table = mt.compare({"a": first, "b": second}, TICKS, mean=True)
    labels = make_labels(TICKS, (10, 50))[2000:]
    a, b = first[2000:].corrwith(labels), second.corrwith(labels)
    assert list(table) == ["ic", "lead", "lead_low", "lead_high"] and table.index.names == ["name", "horizon"]
    np.testing.assert_allclose(table.loc["a", "ic"][["h10", "h50", "mean"]], [*a, a.mean()])
    np.testing.assert_allclose(table.loc["b", "lead"][["h10", "h50"]], (b - a)[["h10", "h50"]])
    assert not table.loc["a"].drop(columns="ic").any(axis=None) and table.loc[("b", "mean"), "lead_low"] > 0
    assert first.notna().all(axis=None)


@pytest.mark.parametrize(
    ("forecasts", "message"),
    [
        ([BEST, BEST], "must be a dict of two"),
        ({"a": BEST}, "must be a dict of two"),
        ({"a": BEST, "b": BEST["h10"]}, "'b' and 'a' have different horizons"),
        ({"a": BEST, "b": BEST.add_suffix("_vol")}, "different labels"),
        ({"a": BEST, "b": BEST.to_numpy()}, "the forecast 'b' must be a DataFrame"),
        ({"a": BEST, "b": BEST.set_axis(BEST.index + 5)}, "the forecast 'b' is not on the index"),
    ],
)
def test_mistakes_are_named(forecasts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mt.compare(forecasts, TICKS)


def test_scores_of_quantiles_by_hand():
    ticks = book(np.cumsum([100, -3, -1, 0, 1, 3]))  # the changes have a variance of 4
    forecast = pd.DataFrame({"h1": 0.0, "h1_q10": -2.0, "h1_q75": 0.5}, ticks.index)
    line = mt.evaluate(forecast, ticks).loc["h1"]
    low, high = 0.9 * 1 + 0.1 * (1 + 2 + 3 + 5), 0.25 * (3.5 + 1.5 + 0.5) + 0.75 * (0.5 + 2.5)
    expected = {"below_q10": 0.2, "below_q75": 0.6, "coverage": 0.4, "pinball_loss": (low + high) / 10 / 2}
    assert line[list(expected)].to_dict() == pytest.approx(expected)


def test_volatility_and_a_column_are_scored_against_their_mean(tmp_path):
    ticks = book(np.cumsum([100, 1, -2, 3, -6]), mine=[1.0, 2, 3, 6, 99])  # both have the mean 3
    guess = pd.DataFrame({"h1_vol": [2.0, 2, 3, 5, 0]})
    mine = guess.set_axis(["mine"], axis=1)
    mine.attrs = {"labels": {"column": "mine"}, "horizon": 1}
    ticks.to_parquet(tmp_path / "t.parquet")
    mt.convert_ticks(tmp_path / "t.parquet", tmp_path / "ticks")
    for scores in (
        mt.evaluate(guess, ticks),
        mt.evaluate(mine, mt.open_ticks(tmp_path / "ticks")),
        mt.evaluate(guess.set_axis(["h1"], axis=1), ticks, labels=mt.Target("mine")),
    ):
        assert scores["r2"].item() == pytest.approx(1 - 2 / 14) and "f1" not in scores
    with pytest.raises(ValueError, match="'h1_vol' is no forecast of the change of the mid"):
        mt.evaluate(guess, ticks, labels="change")

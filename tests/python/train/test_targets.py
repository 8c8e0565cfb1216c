"Volatility, quantiles and a user's column, from `fit` to the stream."

import functools

import numpy as np
import pandas as pd
import pytest
from markets import book, gap, quick_fit, random_walk, without_side

import ma_transformer as mt
from ma_transformer.data import make_labels
from ma_transformer.model.inference import predict_tables

pytestmark = pytest.mark.filterwarnings("ignore:these ticks are unlike")  # the audit's are, and the storms


def storms(rows, seed=0):
    "A random walk whose steps have a size of 0.01 or 0.04, in turns of 500 ticks."
    size = np.where(np.arange(rows) // 500 % 2, 0.04, 0.01)
    ticks = book(100 + (np.random.default_rng(seed).normal(size=rows) * size).cumsum(), 0.05)
    return ticks, size


TICKS, SIZE = storms(12_000)
TICKS["basis"] = np.random.default_rng(1).normal(size=len(TICKS))
TICKS["mine"] = 1000 + 50 * TICKS["basis"]
TEST, LATER = mt.split(TICKS)[2], SIZE[-len(mt.split(TICKS)[2]) :]
BASIS = mt.Signal("basis", odd=True, spans=(4, 16))
KINDS = {
    "volatility": {"labels": "volatility"},
    "quantiles": {"quantiles": (0.9, 0.1)},
    "quantiles of volatility": {"labels": "volatility", "quantiles": 0.5},
    "column": {"labels": mt.Target("mine"), "features": [BASIS], "quantiles": (0.025, 0.975)},
}


@functools.cache
def fitted(kind):
    return quick_fit(TICKS, 16, epochs=6, learning_rate=5e-3, **KINDS[kind])


@pytest.mark.parametrize("kind", KINDS)
def test_it_passes_the_audit_streams_and_is_saved_whole(kind, tmp_path):
    model, ticks = fitted(kind), without_side(TEST[:800], slice(100, 103))
    model.save(tmp_path / "model")
    loaded, forecast = mt.load(tmp_path / "model"), model.predict(ticks)
    assert loaded.predict(ticks).equals(forecast) and loaded.labels == model.labels
    live = loaded.stream().replay(ticks)
    assert gap(live, forecast) < 1e-3 and live.isna().equals(forecast.isna()) and live.attrs == forecast.attrs
    assert forecast.isna().sum().tolist() == [3] * forecast.shape[1]
    assert mt.audit(model, ticks, cuts=2).leaks == []


def test_volatility_by_hand():
    ticks = without_side(book([10, 13, 9, 9, 9, 10, 12, 12], session=[0] * 7 + [1]), [4])
    expected = [5, 4, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan]
    np.testing.assert_allclose(make_labels(ticks, 2, "volatility")["h2_vol"], expected, atol=1e-12)


def test_a_dear_symbol_does_not_round_away_the_volatility_of_a_cheap_one():
    mids = [1e9, 3e9, 1e9, 1e-3, 4e-3, 8e-3]
    ticks = book(mids, 1e-4, session=[0] * 3 + [1] * 3, symbol=[*"AAABBB"])
    assert make_labels(ticks, 2, "volatility")["h2_vol"][3] == pytest.approx(5e-3)


def test_volatility_is_four_times_the_step_over_sixteen_ticks():
    forecast = fitted("volatility").predict(TEST)["h16_vol"]
    np.testing.assert_allclose(forecast.groupby(LATER).median(), [0.04, 0.16], rtol=0.35)  # it shrinks


def test_quantiles_are_those_of_the_normal_distribution_and_never_cross():
    forecast = fitted("quantiles").predict(TEST)
    assert list(forecast) == ["h16", "h16_q10", "h16_q90"]
    assert (forecast["h16_q10"] <= forecast["h16_q90"]).all()
    widths = (forecast["h16_q90"] - forecast["h16_q10"]).groupby(LATER).median()
    np.testing.assert_allclose(widths, 2 * 1.2816 * np.array([0.04, 0.16]), rtol=0.3)


@pytest.mark.parametrize("size", [0.003, 0.1])
def test_quantiles_follow_a_market_calmer_or_wilder_than_any_in_training(size):
    ticks = book(
        100 + np.random.default_rng(2).normal(0, size, 8000).cumsum(), 0.05, session=np.arange(8000) // 5000
    )
    model = fitted("quantiles")
    forecast = model.predict(ticks)
    assert 0.72 < mt.evaluate(forecast[2000:5000], ticks)["coverage"].item() < 0.88
    parts = pd.concat(part for _, part in predict_tables(model, [ticks[:700], ticks[700:5000], ticks[5000:]]))
    assert gap(parts, forecast) < 1e-3 and gap(model.stream().replay(ticks), forecast) < 1e-3


def test_quantiles_that_the_network_crosses_are_sorted():
    model = quick_fit(TICKS[:2000], 16, epochs=1, quantiles=(0.1, 0.9))
    model.network.head.bias.data[1:] *= -1
    for forecast in (model.predict(TEST[:200]), model.stream().replay(TEST[:200])):
        assert (forecast["h16_q10"] <= forecast["h16_q90"]).all()


def test_a_column_is_forecast_in_its_own_units_without_being_there():
    forecast = fitted("column").predict(TEST.drop(columns="mine"))
    assert list(forecast) == ["mine", "mine_q2.5", "mine_q97.5"]
    assert (forecast["mine"] - TEST["mine"]).abs().mean() < 15


def test_the_last_labels_of_the_training_ticks_are_not_read():
    train, valid, _ = mt.split(random_walk(1500).assign(mine=np.sin(np.arange(1500))))
    other = train.assign(mine=train["mine"].mask(np.arange(len(train)) >= len(train) - 20, 9.0))
    target = mt.Target("mine", odd=True)
    first, second = (
        mt.fit(each, valid, 20, labels=target, epochs=1, device="cpu") for each in (train, other)
    )
    assert first.predict(valid).equals(second.predict(valid))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "mine"}, r"mt\.Target\(name\)"),
        ({"labels": mt.Target("absent")}, "lack the column 'absent'"),
        ({"labels": mt.Target("text")}, "'text' must be numbers"),
        ({"labels": mt.Target("wild")}, "'wild' is inf at 7"),
        ({"labels": mt.Target("mine"), "horizons": (5, 9)}, "needs one horizon"),
        ({"labels": mt.Target("mine"), "features": ["mine"]}, "cannot be an input"),
        ({"labels": "classes", "quantiles": [0.5]}, "no quantiles"),
        ({"quantiles": (10, 90)}, "between 0 and 1"),
        ({"quantiles": (0.1, 0.1)}, "different shares"),
        ({"drop": ["flwo"]}, "'flwo', which matches no input"),
        ({"drop": "*"}, "leaves no input"),
        ({"features": [mt.Signal("absent")]}, "no column 'absent'"),
    ],
    ids=str,
)
def test_mistakes_are_named(settings, message):
    ticks = TICKS[:1000].assign(text="a", wild=pd.Series({7: np.inf}))
    with pytest.raises((TypeError, ValueError), match=message):
        quick_fit(ticks, **{"horizons": 5} | settings)

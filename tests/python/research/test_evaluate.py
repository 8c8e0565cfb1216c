import numpy as np
import pandas as pd
import pytest
from markets import SAMPLE_DATA, book, random_walk, scaled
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
        (FORECAST.to_numpy(), "must be a DataFrame or Series of pandas.*got numpy.ndarray"),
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


SIMULATED = mt.simulate_ticks(6000, levels=1)
BEST = best_forecast(SIMULATED, (10, 50))


def spoilt(rows, **factors):
    ticks = SIMULATED.copy()
    for name, factor in factors.items():
        ticks.loc[rows, f"{name}_px_00"] *= factor
    return ticks


@pytest.mark.parametrize(
    "factors, flaw",
    [
        ({"bid": 0}, "zero"),
        ({"bid": 1.1}, "crossed"),
        ({"ask": 1e20}, "absurd"),
        ({"ask": np.nan}, "empty"),
    ],
)
def test_a_bad_quote_has_no_label_and_is_counted(factors, flaw):
    ticks = spoilt([3000], **factors)
    ticks["ask_px_00"] = ticks["ask_px_00"].clip(upper=2.0**63)
    labels, kept = (
        make_labels(ticks, 50)["h50"],
        make_labels(SIMULATED, 50)["h50"].drop([2950, 3000]).dropna(),
    )
    assert labels.dropna().equals(kept) and make_labels(ticks, 50, "deeplob")["h50"][2950:3050].isna().all()
    scores = mt.evaluate(BEST, ticks).loc["h50"]
    assert (
        scores["ic"] == pytest.approx(kept.corr(BEST["h50"]))
        and scores["note"] == f"quotes left out: 1 {flaw}"
    )
    by_half = mt.evaluate(BEST["h50"], ticks.assign(late=ticks.index >= 2000), by="late")
    assert by_half["note"].tolist() == ["", scores["note"]]


def test_a_spike_is_scored_with_a_note_whose_remedy_works():
    ticks = spoilt([3000], ask=10)
    scores = mt.evaluate(BEST, ticks).loc["h50"]
    assert abs(scores["ic"]) < 0.05 and "2 rows at spikes of the price hold 100%" in scores["note"]
    assert "drop_spikes=True" in scores["note"]
    mended, kept = mt.evaluate(BEST, ticks, drop_spikes=True).loc["h50"], BEST.drop([2950, 3000])
    assert mended["ic"] == pytest.approx(mt.evaluate(kept, SIMULATED)["ic"]["h50"])
    assert mended["note"] == "quotes left out: 1 in spikes"


@pytest.mark.parametrize("index", [SIMULATED.index, pd.Index(SIMULATED["time"].to_numpy())])
def test_a_jump_that_stays_is_noted_with_a_remedy_that_works(index):
    ticks, forecast = spoilt(slice(3000, None), bid=1.5, ask=1.5).set_axis(index), BEST.set_axis(index)
    scores = mt.evaluate(forecast, ticks)
    assert scores["note"]["h50"].startswith("50 rows hold 100% of the labels' variance")
    exec(scores["note"]["h50"].split("(")[1].split(" leaves")[0], {"forecast": forecast, "scores": scores})
    mended = mt.evaluate(forecast, ticks).loc["h50"]
    assert mended["ic"] > 0.2 and mended["note"] == "" and mended["n"] == 5900


def test_no_symbol_counts_for_more_because_of_its_scale():
    other = scaled(WALK, 1000).assign(symbol="DEAR", session=1).set_axis(WALK.index + 6000)
    forecast = pd.concat([BEST["h10"], 1000 * FORECAST.set_axis(other.index)])
    ticks, names = pd.concat([SIMULATED, other]), ["ic", "r2", "f1", "mcc", "slope"]
    pooled, apart = mt.evaluate(forecast, ticks).loc["h10"], mt.evaluate(forecast, ticks, by="symbol")
    np.testing.assert_allclose(list(pooled[names]), np.average(apart[names], 0, apart["n"]))
    assert (
        apart["ic_low"].min() < pooled["ic_low"] < pooled["ic"] < pooled["ic_high"] < apart["ic_high"].max()
    )
    assert pooled["note"] == "the mean over 2 symbols"


@pytest.mark.skipif(not SAMPLE_DATA.exists(), reason="needs the real samples")
def test_the_crossed_books_before_a_real_open_are_not_scored():
    ticks = mt.read_ticks(SAMPLE_DATA / "databento/esh4-glbx-mdp3-20231225.mbo.dbn.zst")
    bid, ask, forecast = (
        ticks["bid_px_00"],
        ticks["ask_px_00"],
        np.log(ticks["bid_sz_00"] / ticks["ask_sz_00"]),
    )
    mid, scores = ((bid + ask) / 2).where(bid <= ask), mt.evaluate(forecast.rename("h50"), ticks).loc["h50"]
    assert scores["ic"] == pytest.approx(forecast.corr(mid.shift(-50) - mid))
    assert f"quotes left out: {(bid > ask).sum()} crossed" in scores["note"]


def test_the_warning_of_a_single_outlier_is_in_the_singular():
    ticks = random_walk(2000)
    ticks.loc[1000:, ["bid_px_00", "ask_px_00"]] += 5
    note = mt.evaluate(ticks["bid_sz_00"].rename("h1"), ticks)["note"]["h1"]
    assert "1 row holds" in note and "leaves it out" in note

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.data.schema import check_ticks, is_simulated
from ma_transformer.data.simulate import best_forecast, best_score, simulate_chunks


def future_move(ticks, horizon):
    mid = (ticks["bid_px_00"] + ticks["ask_px_00"]) / 2
    return mid.groupby(ticks["session"]).shift(-horizon) - mid


def test_the_seed_fixes_the_table_and_more_rows_only_extend_it():
    ticks = mt.simulate_ticks(1000, seed=3)
    pd.testing.assert_frame_equal(ticks, mt.simulate_ticks(100_000, seed=3)[:1000])
    pd.testing.assert_frame_equal(ticks, check_ticks(ticks))
    assert not ticks["bid_sz_00"].equals(mt.simulate_ticks(1000, seed=4)["bid_sz_00"])


def test_a_sweep_takes_the_level_that_stood_before_it_also_across_chunks():
    chunks = list(simulate_chunks(200_000, levels=2))
    assert len(chunks) == 3
    ticks = pd.concat(chunks)
    before = ticks.shift()
    for side, queue in ((1, "ask"), (-1, "bid")):
        swept = (ticks["trade_sz"] >= 100) & (ticks["trade_side"] == side) & (ticks.index > 0)
        assert ticks["trade_px"][swept].equals(before[f"{queue}_px_00"][swept])
        assert ticks["trade_sz"][swept].equals(before[f"{queue}_sz_00"][swept])
    assert (ticks["ask_px_00"] > ticks["bid_px_00"]).all()
    assert ticks["time"].is_monotonic_increasing


def test_sessions_and_symbols():
    ticks = mt.simulate_ticks(6001, sessions=3, symbols=2)
    sessions = ticks.groupby("session").agg(
        rows=("time", "size"), day=("time", "first"), bid=("bid_px_00", "mean")
    )
    assert sessions["rows"].tolist() == [1001] + [1000] * 5
    assert sessions["day"].dt.day.tolist() == [2, 3, 4] * 2
    assert sessions["bid"].round(-1).tolist() == [100] * 3 + [200] * 3


@pytest.mark.parametrize(("signal", "lag"), [(1, 0), (0.5, 0), (1, 4)])
def test_nothing_in_the_past_explains_what_the_best_forecast_misses(signal, lag):
    ticks = mt.simulate_ticks(500_000, signal=signal, lag=lag, levels=1)
    forecast = best_forecast(ticks, [10])["h10"]
    missed = future_move(ticks, 10) - forecast
    imbalance = ticks["bid_sz_00"] - ticks["ask_sz_00"]
    for known in (forecast, imbalance, imbalance.diff(5), ticks["trade_side"], ticks["bid_px_00"].diff(20)):
        assert abs(missed.corr(known)) < 0.02
    assert best_score(ticks, [10])["h10"] > 0.3 * signal


def test_the_best_forecast_uses_no_later_row():
    ticks = mt.simulate_ticks(3000, lag=30)
    pd.testing.assert_frame_equal(best_forecast(ticks[:1700]), best_forecast(ticks)[:1700])


def test_a_lagged_signal_is_only_far_back():
    ticks = mt.simulate_ticks(300_000, lag=5000, levels=1)
    move, imbalance = future_move(ticks, 10), ticks["bid_sz_00"] - ticks["ask_sz_00"]
    assert move.corr(imbalance.shift(5000)) > 0.2
    assert abs(move.corr(imbalance)) < 0.02
    assert abs(move.corr(ticks["bid_px_00"].diff(100))) < 0.02
    assert np.allclose(best_forecast(ticks)["h10"][5000:-10], move[5000:-10])


def test_without_signal_the_book_says_nothing():
    ticks = mt.simulate_ticks(300_000, signal=0, levels=1)
    assert abs(future_move(ticks, 10).corr(ticks["bid_sz_00"] - ticks["ask_sz_00"])) < 0.02


def test_the_mark_survives():
    ticks = mt.simulate_ticks(1000)
    assert all(is_simulated(part) for part in mt.split(ticks))
    assert is_simulated(ticks.assign(symbol="X"))
    assert is_simulated(pd.DataFrame(ticks.to_dict()))
    assert not is_simulated(pd.DataFrame(ticks.to_dict()).assign(symbol="X"))


@pytest.mark.parametrize(
    "bad", [{"n": 0}, {"n": 1.5}, {"signal": 2}, {"lag": -1}, {"levels": 0}, {"seed": -1}]
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(bad))} must"):
        mt.simulate_ticks(**bad)

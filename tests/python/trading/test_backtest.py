import numpy as np
import pandas as pd
import pytest
from markets import book, other_future, without_side

import ma_transformer as mt
from ma_transformer.data.simulate import best_forecast


def trade(signal, ticks, **settings):
    forecast = pd.Series(signal, ticks.index, float, "h10")
    return mt.backtest(forecast, ticks, **{"latency": 0, "fee_bps": 0, "threshold": 0.5} | settings)


def fills(result):
    return list(zip(result.trades.index, result.trades["quantity"], strict=True))


@pytest.mark.parametrize("fee_bps", [2, -2])
@pytest.mark.parametrize("side", [1, -1])
def test_a_round_trip_on_a_constant_book_loses_the_spread_and_two_fees(side, fee_bps):
    result = trade([side, 0, 0, 0], book([100] * 4), latency="1ms", fee_bps=fee_bps, size=3)
    fees = 3 * (100.01 + 99.99) * fee_bps / 1e4
    assert fills(result) == [(1, 3 * side), (3, -3 * side)]
    assert (result.gross, result.spread_cost, result.fees) == pytest.approx((0, 0.06, fees))
    assert result.net == pytest.approx(-0.06 - fees)


def test_a_reversal_worked_out_by_hand():
    result = trade([1, 0, -1, 0, 0, 0], book([10, 11, 13, 16, 14, 12], spread=1), latency="1ms")
    assert list(result.trades["price"]) == [11.5, 15.5, 12.5]
    assert (result.gross, result.spread_cost, result.net) == (9, 2, 7)


@pytest.mark.parametrize("latency, row", [(0, 0), ("1ns", 2), ("2ns", 3), ("3ns", 3), ("4ns", 4)])
def test_an_order_meets_the_last_book_that_stands_at_its_arrival(latency, row):
    ticks = book(np.arange(6) + 100, ns=[0, 1, 1, 2, 4, 9])
    assert fills(trade([1] * 6, ticks, latency=latency))[0] == (row, 1)


def test_no_order_fills_on_an_earlier_book_of_the_same_stamp():
    assert fills(trade([0, 1, 0, 0, 0], book(range(5), ns=[0, 1, 1, 1, 2])))[0] == (3, 1)


def test_an_order_takes_no_more_than_is_shown_and_never_the_same_size_twice():
    ticks = book([100, 100, 100, 101, 101, 101], ask_sz_00=[4.0, 4, 5, 3, 50, 50])
    assert fills(trade([1] * 6, ticks, size=10)) == [(0, 4), (2, 1), (3, 3), (4, 2), (5, -10)]


def test_a_book_without_sizes_sets_no_limit():
    assert fills(trade([1, 0], book([1, 1], size=np.nan), size=1e6)) == [(0, 1e6), (1, -1e6)]


def test_nothing_trades_on_an_empty_side():
    result = trade([1] * 7, without_side(without_side(book([100] * 7), [0, 1, 2]), [6], "bid"))
    assert fills(result) == [(3, 1), (5, -1)] and result.net == pytest.approx(-0.02)


def test_no_position_spans_a_join():
    ticks = book(np.repeat([100, 110, 200, 220], 3), session=np.arange(12) // 3 % 2)
    result = trade([1, 0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 1], ticks.assign(symbol=np.repeat(["A", "B"], 6)))
    assert fills(result) == [(0, 1), (2, -1), (7, -1), (8, 1)] and result.gross == 0


def test_by_default_a_forecast_must_exceed_the_cost_of_a_round_trip():
    ticks, settings = book([100] * 3), {"fee_bps": 1, "threshold": None}  # 0.02 + 2 × 0.01
    assert len(trade([0.041] * 3, ticks, **settings).trades) == 2
    result = trade([0.039] * 3, ticks, **settings)
    assert result.net == 0 and "never passed the threshold. The largest was 0.039" in repr(result)


def test_other_reasons_for_no_trade():
    assert "arrived as its session ended" in trade([1] * 3, book([100] * 3), latency="1s").note
    assert "no tick has both a forecast" in trade([np.nan] * 3, book([100] * 3)).note


def test_net_is_the_cash_left_and_later_ticks_change_no_earlier_trade():
    ticks = mt.simulate_ticks(6000, sessions=2)
    settings = {"latency": "50ms", "fee_bps": 0.3, "threshold": 0.003, "size": 700}
    result, other = (
        mt.backtest(best_forecast(ticks)["h50"], table, **settings)
        for table in (ticks, other_future(ticks, 2000))
    )
    value = result.trades["quantity"] * result.trades["price"]
    assert result.net == pytest.approx(-value.sum() - value.abs().sum() * 0.3e-4)
    assert result.trades["position"].abs().max() == 700
    early = [part.trades[part.trades.index < 1999][["quantity", "price"]] for part in (result, other)]
    assert len(early[0]) > 20 and early[0].equals(early[1])
    assert result.by_latency(["50ms", "10s"])["gross"].tolist()[0] == result.gross
    assert result.by_latency("50ms")["gross"].tolist() == [result.gross]


@pytest.mark.parametrize(
    "name, value",
    [
        ("latency", 5),
        ("latency", "-1ms"),
        ("fee_bps", np.nan),
        ("threshold", -1),
        ("size", 0),
        ("size", "1"),
        ("latency", "0foo"),
        ("size", True),
        ("fee_bps", True),
        ("threshold", False),
    ],
)
def test_bad_settings(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        trade([1, 0], book([1, 1]), **{name: value})

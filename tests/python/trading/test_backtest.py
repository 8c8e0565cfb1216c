import numpy as np
import pandas as pd
import pytest
from markets import SAMPLE_DATA, book, other_future, without_side

import ma_transformer as mt
from ma_transformer.data.simulate import best_forecast
from ma_transformer.trading.notes import DOUBT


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


@pytest.mark.parametrize("hold, row", [("2ms", 3), ("2500us", 3), (2, 3), ("1h", 7)])
def test_hold_closes_so_long_after_the_last_signal(hold, row):
    result = trade([1, 1, 0, 0, 0, 0, 0, 0], book([100] * 8), hold=hold)
    assert fills(result) == [(0, 1), (row, -1)]


def test_an_exit_waits_for_no_tick():
    ticks = book([100, 101, 150, 150], ns=[0, 10**6, 10**10, 10**11])
    trades = trade([1, 0, 0, 0], ticks, hold="1s", latency="1us").trades
    assert trades["mid"].tolist() == [100, 101]
    assert (trades["time"] - ticks["time"][0]).tolist() == [pd.Timedelta("1us"), pd.Timedelta("1000001us")]


def test_sizes_and_thresholds_by_tick_and_by_symbol():
    ticks = book([100] * 6, mine=[2, 2, 5, np.nan, 1, 1])
    limit = pd.Series([np.nan, 0.5, 0.5, 0.5, np.inf, 0.5])
    expected = [(1, 2), (2, 3), (3, -5), (4, 1), (5, -1)]
    for size in ("mine", ticks["mine"]):
        assert fills(trade([1, 1, 1, 1, -1, 1], ticks, threshold=limit, size=size)) == expected
    two = ticks.assign(symbol=list("AAABBB"))
    assert fills(trade([1] * 6, two, threshold={"A": 2, "B": 0}, size={"A": 1, "B": 4})) == [(3, 4), (5, -4)]


def test_a_multiplier_and_a_fee_by_the_unit():
    ticks, costs = book([10, 14], spread=1), {"multiplier": 50, "fee_per_unit": 5, "threshold": None}
    result = trade([1.21, 0], ticks, size=2, **costs)  # a round trip costs 1 + 2 × 5 / 50 points
    assert (result.gross, result.spread_cost, result.fees) == (400, 100, 20)
    assert trade([1.19, 0], ticks, **costs).trades.empty


@pytest.mark.parametrize(
    "bid, ask, flaw",
    [
        (0, 0, "zero"),
        (0, 100.01, "zero"),
        (99.99, 2.0**63, "absurd"),
        (100, 100, "locked"),
        (101, 99, "crossed"),
    ],
)
@pytest.mark.parametrize("side", [1, -1])
def test_nothing_fills_or_closes_on_a_bad_quote(side, bid, ask, flaw):
    ticks = book([100] * 5)
    ticks.loc[[1, 4], ["bid_px_00", "ask_px_00"]] = bid, ask
    result = trade([0, side, 0, 0, 0], ticks)
    assert fills(result) == [(2, side), (3, -side)] and result.net == pytest.approx(-0.02)
    assert f"not traded on: 2 {flaw}." in result.note
    assert trade([0, side * 1e-9, 0, 0, 0], ticks, threshold=None).trades.empty


def test_prices_that_really_fall_below_zero_are_traded():
    result = trade([0, 0, -1, 0, 1, 0], book([2.5, 1.5, 0.5, -0.5, -3.5, -2.5], spread=1), fee_bps=100)
    assert result.trades["price"].tolist() == [0, -3, -3] and result.net == pytest.approx(3 - 0.09)


def test_a_fill_at_a_spike_stands_and_is_noted():
    ticks = book([100, 100, 10, 100, 100])
    result = trade([0, 0, 1, 0, 0], ticks)
    assert result.gross == 90 and "Fills at a spike of the price: 1," in result.note
    assert mt.inspect_ticks(ticks).places["spike"] == ["the DataFrame, row 2"]
    held = trade([1, 0, 0, 0, 0], ticks, size=3, multiplier=2).note
    assert "Fills" not in held and "open at 2 of them, with 1080 at stake" in held and DOUBT in held
    assert trade([0, 0, 0, 0, 1, 0, 0], book([100, 10] + [100] * 5)).note.startswith(
        "Jumps of the price: 2, with no position open."
    )


BOTH = ["bid_px_00", "ask_px_00"]
WRECKS = {
    "x10": lambda quotes: quotes * 10,
    "/10": lambda quotes: quotes / 10,
    "2% up": lambda quotes: quotes * 1.02,
    "a stub": lambda quotes: quotes * 0 + [0.01, 199_999.99],
    "a stub around the mid": lambda quotes: quotes + np.array([-99, 99]),
    "an ask of 1e20": lambda quotes: quotes * [1, 1e18],
}


@pytest.mark.parametrize("wreck", WRECKS)
@pytest.mark.parametrize("rows", [(0, 0), (0, 149), (700, 700), (700, 849), (1497, 1499), (1300, 1499)])
def test_no_bad_stretch_moves_the_money_unsaid(wreck, rows):
    ticks = mt.simulate_ticks(1500, levels=1)
    forecast, spoilt = best_forecast(ticks, 10)["h10"], ticks.copy()
    spoilt.loc[slice(*rows), BOTH] = WRECKS[wreck](ticks.loc[slice(*rows), BOTH])
    problems = mt.inspect_ticks(spoilt).problems
    assert problems["spike"] + problems["jump"]
    for policy in (None, mt.Quote()):
        clean, found = (trade(forecast, each, threshold=0.002, policy=policy) for each in (ticks, spoilt))
        moved = max(abs(found.net - clean.net), found.equity.abs().max() - clean.equity.abs().max())
        assert clean.note == "The ticks are simulated." and "Jumps of the price" in found.note
        assert DOUBT in found.note or moved < 0.5


def test_a_session_of_nothing_but_stub_quotes_is_noted():
    note = trade([1, 0, 0], book([100] * 3, spread=199.98)).note
    assert "over a tenth away from the mid: 2," in note and DOUBT in note


def test_a_latency_below_the_resolution_of_the_stamps_is_noted():
    notes = [trade([1] * 4, book([100] * 4), latency=latency).note for latency in ("999us", "1ms")]
    assert "resolution of 1 ms" in notes[0] and notes[1] == ""


@pytest.mark.parametrize("policy", [None, mt.Quote()])
def test_a_forecast_that_cannot_be_a_price_is_warned_of_until_it_has_a_threshold(policy, recwarn):
    ticks, costs = mt.simulate_ticks(3000), {"latency": "1ms", "fee_bps": 0, "policy": policy}
    lean = np.tanh(100 * best_forecast(ticks)["h50"])
    chances = pd.DataFrame({"h50_up": (1 + lean) / 2, "h50_down": (1 - lean) / 2})
    with pytest.raises(ValueError, match=r"trade P\(up\) - P\(down\), with a threshold"):
        mt.backtest(chances["h50_up"], ticks, **costs)
    with pytest.warns(UserWarning, match="such as threshold=0.5"):
        assert "probability" in mt.backtest(chances["h50_up"] - chances["h50_down"], ticks, **costs).note
    assert len(mt.backtest(chances["h50_up"] - chances["h50_down"], ticks, threshold=0.5, **costs).trades)
    mt.backtest(mt.data.make_labels(ticks, 100)["h100"], ticks, **costs)
    assert not recwarn


def test_a_difference_of_a_models_probabilities_is_warned_of_however_small():
    chances = pd.DataFrame({"h10_up": [0.301] * 3, "h10_down": 0.3})
    chances.attrs["labels"] = "classes"
    with pytest.warns(UserWarning, match="looks like a probability"):
        mt.backtest(chances["h10_up"] - chances["h10_down"], book([100] * 3), latency=0, fee_bps=0)


def test_a_forecast_that_has_no_direction_or_no_end_is_refused():
    ticks = book([100] * 2, h10_vol=1.0, mine=[0, np.inf])
    for name, message in {"h10_vol": "no direction", "mine": "infinite value at row 1"}.items():
        with pytest.raises(ValueError, match=message):
            mt.backtest(name, ticks, latency=0, fee_bps=0)


def test_several_columns_are_refused_with_one_that_works():
    ticks = mt.simulate_ticks(500)
    forecast, costs = best_forecast(ticks), {"latency": 0, "fee_bps": 0, "threshold": 0}
    with pytest.raises(ValueError, match="must be one column") as error:
        mt.backtest(forecast, ticks, **costs)
    one = eval(str(error.value).split("such as ")[1], {"forecast": forecast})
    assert len(mt.backtest(one, ticks, **costs).trades)


@pytest.mark.skipif(not SAMPLE_DATA.exists(), reason="needs the real samples")
def test_locked_books_of_a_real_day_give_no_free_trade():
    ticks = mt.regular_hours(mt.read_ticks(SAMPLE_DATA / "lean/equity/usa/tick/bac/20131008_quote.zip"))
    imbalance = (ticks["bid_sz_00"] - ticks["ask_sz_00"]) / (ticks["bid_sz_00"] + ticks["ask_sz_00"])
    result = mt.backtest(0.004 * imbalance, ticks, latency="999us", fee_bps=0.3)
    assert result.trades.empty and "locked" in result.note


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
        ("threshold", pd.Series([0, -1])),
        ("threshold", pd.Series({7: 1})),
        ("threshold", "symbol"),
        ("threshold", {"OTHER": 1}),
        ("size", pd.Series([1, np.inf])),
        ("size", np.ones(2)),
        ("size", np.inf),
        ("hold", 0),
        ("hold", 1.5),
        ("hold", True),
        ("multiplier", 0),
        ("fee_per_unit", np.nan),
    ],
)
def test_bad_settings(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        trade([1, 0], book([1, 1]), **{name: value})


@pytest.mark.parametrize("latency", [1000, 1000.0, "1000", np.int64(1000)])
def test_a_latency_without_a_unit_is_refused_with_one_that_works(latency):
    with pytest.raises(ValueError, match="latency must be") as refusal:
        trade([1] * 4, book([100] * 4), latency=latency)
    advised = str(refusal.value).split('"')[1]
    assert fills(trade([1] * 4, book([100] * 4), latency=advised))[0] == (1, 1)

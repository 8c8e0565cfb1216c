import heapq
import math

import numpy as np
import pandas as pd
import pytest
from markets import START, book, other_future

import ma_transformer as mt
from ma_transformer.data.simulate import best_forecast
from ma_transformer.engine import ma_core
from ma_transformer.trading import replay


def market(bids, trades=None, ask_above=1, **columns):
    "A row each millisecond. `trades` gives (price, signed size) by row."
    ticks = book(np.asarray(bids) + np.asarray(ask_above) / 2, np.asarray(ask_above), **columns)
    price, size = np.array([(trades or {}).get(row, (np.nan, 0)) for row in ticks.index], float).T
    return ticks.assign(trade_px=price, trade_sz=abs(size), trade_side=np.sign(size))


def quote(ticks, forecast=0.0, limit=5, queue="trades", **settings):
    settings = {"latency": 0, "fee_bps": 0, "threshold": 0.5, "policy": mt.Quote(limit, queue)} | settings
    return mt.backtest(pd.Series(forecast, ticks.index, float), ticks, **settings)


def fills(result, passive=True):
    trades = result.trades[result.trades["passive"] == passive]
    return list(zip(trades.index, trades["quantity"], trades["price"], strict=True))


def mirrored(ticks):
    "Bids become asks, around a price of 20."
    return ticks.assign(
        bid_px_00=40 - ticks["ask_px_00"],
        ask_px_00=40 - ticks["bid_px_00"],
        bid_sz_00=ticks["ask_sz_00"],
        ask_sz_00=ticks["bid_sz_00"],
        trade_px=40 - ticks["trade_px"],
        trade_side=-ticks["trade_side"],
    )


BY_HAND = {
    "a queue that trades away": (
        market([10] * 5, {1: (10, -60), 2: (10, -40), 3: (10, -1)}),
        {},
        [(3, 1, 10)],
    ),
    "the place is never behind the size shown": (
        market([10] * 5, {3: (10, -21)}, bid_sz_00=[100.0, 20, 500, 479, 479]),
        {},
        [(3, 1, 10)],
    ),
    "cancels come from the back": (
        market([10] * 5, {3: (10, -51)}, bid_sz_00=[100.0, 200, 100, 49, 49]),
        {},
        [],
    ),
    "or evenly": (
        market([10] * 5, {3: (10, -51)}, bid_sz_00=[100.0, 200, 100, 49, 49]),
        {"queue": "proportional"},
        [(3, 1, 10)],
    ),
    "a trade is not counted again as a cancel": (
        market([10] * 4, {1: (10, -50), 2: (10, -50)}, bid_sz_00=[100.0, 50, 1, 1]),
        {"queue": "proportional"},
        [],
    ),
    "a purchase at the bid is not ours": (market([10] * 3, {1: (10, 500)}), {}, []),
    "partial fills": (
        market([10] * 5, {1: (10, -103), 2: (10, -4), 3: (10, -50)}),
        {"size": 10, "limit": 10},
        [(1, 3, 10), (2, 4, 10), (3, 3, 10)],
    ),
    "a price that trades through": (market([10] * 3, {1: (9, -1)}), {}, [(1, 1, 10)]),
    "an ask that comes down to the bid": (market([10, 9, 9]), {}, [(1, 1, 10)]),
    "an order that has not yet arrived": (market([10] * 4, {2: (9, -1)}), {"latency": "2ms"}, []),
    "a cancel in time": (
        market([10] * 10, {8: (9, -1)}),
        {"latency": "2ms", "forecast": [0] * 5 + [-1] * 5},
        [],
    ),
    "a late cancel": (
        market([10] * 10, {7: (9, -1)}),
        {"latency": "2ms", "forecast": [0] * 5 + [-1] * 5},
        [(7, 1, 10)],
    ),
    "no cancel before the acknowledgement": (
        market([10] * 10, {6: (9, -1)}),
        {"latency": "2ms", "forecast": [0] + [-1] * 9},
        [(6, 1, 10)],
    ),
    "a fill is heard of a latency later": (  # filled at 3, known at 5, and the next arrives at 7
        market([10] * 10, dict.fromkeys(range(3, 10), (9, -1))),
        {"latency": "2ms"},
        [(3, 1, 10), (8, 1, 10)],
    ),
    "a post-only order that would cross": (
        market([10, 9, 9, 9, 9], {3: (8, -1)}),
        {"latency": "2ms"},
        [],
    ),
    "a position at its limit": (
        market([10] * 8, dict.fromkeys(range(1, 8), (9, -1))),
        {"limit": 5, "size": 2},
        [(1, 2, 10), (2, 2, 10), (3, 1, 10)],
    ),
    "a session's end takes the order away": (
        market([10] * 4, {2: (9, -1)}, session=[0, 0, 1, 1]),
        {},
        [],
    ),
    "a trade without a side at the bid": (
        market([10] * 3, {1: (10, -101)}).assign(trade_side=0),
        {},
        [(1, 1, 10)],
    ),
    "without sizes, no trade at our price is enough": (
        market([10] * 4, {1: (10, -1e9), 2: (9, -1)}, size=np.nan),
        {},
        [(2, 1, 10)],
    ),
    "a crossed book fills nothing": (market([10] * 3, {1: (9, -1)}, ask_above=[1, -2, 1]), {}, []),
    "nor does a locked one": (market([10] * 3, ask_above=[1, 0, 1]), {}, []),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_cases_worked_by_hand_on_both_sides(name):
    ticks, settings, expected = BY_HAND[name]
    assert fills(quote(ticks, **settings)) == expected
    turned = settings | {"forecast": -np.asarray(settings.get("forecast", 0.0))[()]}
    assert fills(quote(mirrored(ticks), **turned)) == [(row, -q, 40 - price) for row, q, price in expected]


def test_a_session_ends_by_crossing_and_the_money_adds_up():
    ticks = market([10, 10, 12, 30, 30], {1: (9, -1)}, session=[0, 0, 0, 1, 1])
    result = quote(ticks, forecast=1, size=2, fee_bps=-100, multiplier=50, fee_per_unit=0.25)
    assert fills(result) == [(1, 2, 10)] and fills(result, passive=False) == [(2, -2, 12)]
    assert (result.gross, result.spread_cost) == (2 * 2 * 50, 0)
    assert result.fees == pytest.approx(-0.01 * (20 + 24) * 50 + 4 * 0.25)


def test_a_bid_and_ask_of_zero_fill_no_resting_order():
    ticks = market([100] * 4)
    ticks.loc[2, ["bid_px_00", "ask_px_00"]] = 0
    result = quote(ticks)
    assert result.trades.empty and "1 zero" in result.note


def test_by_default_a_side_is_withdrawn_when_the_forecast_outweighs_half_the_spread():
    ticks = market([10] * 3, {1: (9, -1)})
    assert [len(fills(quote(ticks, each, threshold=None))) for each in (-0.49, -0.51)] == [1, 0]
    assert len(fills(quote(ticks, -1e9, threshold=math.inf))) == len(fills(quote(ticks, np.nan))) == 1


def test_what_is_assumed_is_said():
    ticks = market([10, 9, 9], {2: (9.5, 1)})
    assert "have no trades" in quote(book([10, 9, 9])).note and "have no trades" not in quote(ticks).note
    assert "without a side: 1." in quote(ticks.assign(trade_side=0)).note
    assert "without a size: 3." in quote(ticks.assign(bid_sz_00=np.nan, ask_sz_00=np.nan)).note
    assert "cut to fit a max_position of 5" in quote(ticks, size=100).note
    assert "sent 2 orders, and got no fill" in quote(market([10, 10])).note


def reference(ticks, forecast, latency, limit):
    "The rules for orders of one unit, as a plain queue of messages."
    rows, messages, found = list(ticks.assign(forecast=forecast).itertuples()), [], []
    known, resting, position, count = {}, {}, 0, iter(range(10**9))

    def post(time, *message):
        heapq.heappush(messages, (time + latency, next(count), *message))

    def best(row, side):
        return (row.bid_px_00, row.bid_sz_00) if side > 0 else (row.ask_px_00, row.ask_sz_00)

    def place(side, row):
        order, (price, size) = resting[side], best(row, side)
        if side * (order["price"] - price) >= 0:
            order["ahead"] = min(order["ahead"], size if order["price"] == price else 0)

    def deliver(until, row):
        nonlocal position
        while messages and messages[0][0] <= until:
            time, _, kind, side, order = heapq.heappop(messages)
            if kind == "new" and side * (order["price"] - best(row, -side)[0]) < 0:
                resting[side] = order
                place(side, row)
                post(time, "open", side, order)
            elif kind == "new" or (kind == "cancel" and resting.get(side) is order and resting.pop(side)):
                post(time, "gone", side, order)
            elif kind == "open":
                order["may_cancel"] = True
            elif kind in ("gone", "filled"):
                position += side * (kind == "filled")
                del known[side]

    for row, following in zip(rows, rows[1:] + rows[-1:], strict=True):
        now = row.time.value
        for side, order in list(resting.items()):
            lead = side * (order["price"] - row.trade_px) if row.trade_side == -side else -1
            order["ahead"] -= row.trade_sz * (lead == 0)
            if lead > 0 or order["ahead"] < 0 or side * (order["price"] - best(row, -side)[0]) >= 0:
                found.append((row.Index, side, order["price"]))
                post(now, "filled", side, resting.pop(side))
            else:
                place(side, row)
        if following.time.value > now:
            deliver(now, row)
            for side in (1, -1):
                wanted = side * position < limit and side * row.forecast >= -0.002
                if (order := known.get(side)) is None and wanted:
                    known[side] = {"price": best(row, side)[0], "ahead": math.inf, "may_cancel": False}
                    post(now, "new", side, known[side])
                elif order and order["may_cancel"] and (not wanted or order["price"] != best(row, side)[0]):
                    order["may_cancel"] = False
                    post(now, "cancel", side, order)
            deliver(following.time.value - 1, row)
    return found


@pytest.mark.parametrize("latency", [0, 1, 10, 300])
def test_the_engine_equals_a_plain_queue_of_messages(latency):
    ticks = mt.simulate_ticks(4000, seed=latency, levels=1)
    forecast = best_forecast(ticks, 10)["h10"]
    ticks = ticks.assign(time=ticks["time"].dt.floor("ms"), trade_sz=ticks["trade_sz"] * 20)
    expected = reference(ticks, forecast, latency * 10**6, 2)
    found = fills(quote(ticks, forecast, 2, latency=f"{latency}ms", threshold=0.002))
    assert found == expected and len(expected) > 40


def random_case(seed):
    rng, ticks = np.random.default_rng(seed), mt.simulate_ticks(3000, seed, sessions=2, levels=1)
    forecast = best_forecast(ticks, 10)["h10"]
    ticks["trade_sz"] *= rng.uniform(0.5, 30, len(ticks))
    for value in (0, np.nan, 99, 2.0**63):
        ticks.loc[rng.integers(0, len(ticks), 15), rng.choice(["bid_px_00", "ask_px_00"])] = value
    quoting = {"policy": mt.Quote(7.3, rng.choice(["trades", "proportional"]))}
    return ticks, {
        "forecast": forecast,
        "latency": rng.choice(["0ms", "1ms", "200ms"]),
        "fee_bps": rng.normal(),
        "threshold": pd.Series(rng.uniform(0, 0.004, len(ticks))),
        "size": pd.Series(rng.uniform(0, 7.3, len(ticks))),
        "multiplier": 50,
        "fee_per_unit": rng.normal(),
        **(quoting if seed % 3 else {"hold": "300ms" if seed % 2 else 7}),
    }


@pytest.mark.parametrize("seed", range(6))
def test_cash_and_position_reconcile_however_the_ticks_are_cut(seed, monkeypatch):
    ticks, settings = random_case(seed)
    result = mt.backtest(ticks=ticks, **settings)
    trades, equity, markouts = result.trades, result.equity, result.markouts()
    value, units = 50 * trades["quantity"] * trades["price"], trades["quantity"].abs().sum()
    cash = -value.sum() - value.abs().sum() * settings["fee_bps"] / 1e4 - units * settings["fee_per_unit"]
    assert len(trades) > 30 and result.net == pytest.approx(cash) == equity.iloc[-1]
    np.testing.assert_allclose(trades["position"], trades["quantity"].cumsum(), atol=1e-8)
    assert (trades.groupby("session")["position"].last() == 0).all()
    assert trades["position"].abs().max() <= 7.3 + 1e-9 and (trades["sent"] <= trades["time"]).all()

    monkeypatch.setattr(replay, "_TABLE_ROWS", 331)
    cut = mt.backtest(ticks=ticks, **settings)
    assert cut.trades.equals(trades) and cut.note == result.note and cut.markouts().equals(markouts)
    pd.testing.assert_series_equal(cut.equity, equity)
    pd.testing.assert_series_equal(cut.stats(), result.stats())


@pytest.mark.parametrize("defaults", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_later_ticks_and_arguments_alter_no_earlier_order_or_fill(seed, defaults, monkeypatch):
    ticks, settings = random_case(seed)
    if defaults:
        settings |= {"threshold": None, "fee_bps": 0, "fee_per_unit": 0, "forecast": 9 * settings["forecast"]}
        settings |= {"policy": mt.Quote()} if "policy" in settings else {}
    kind, sent = ma_core._Quoter if "policy" in settings else ma_core._Crosser, []
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda *arguments: sent.append(run(*arguments)) or sent[-1])
    row = 400 + 150 * seed
    series = {name: given for name, given in settings.items() if isinstance(given, pd.Series)}
    later = settings | {name: given.where(given.index < row, 50 * given) for name, given in series.items()}
    trades = [
        mt.backtest(ticks=t, **s).trades for t, s in ((ticks, settings), (other_future(ticks, row), later))
    ]
    cut = ticks["time"][row] - pd.Timedelta(0 if "policy" in settings else settings["latency"])
    orders = [pd.DataFrame(each[each["time"] < cut.value]) for each in sent]
    assert len(orders[0]) > 20 and orders[0].equals(orders[1]) and len(sent[0]) != len(sent[1])
    early = [each[each["time"] < cut].drop(columns=["gross", "symbol"]) for each in trades]
    assert len(early[0]) and early[0].equals(early[1])


def test_the_default_limit_is_five_times_the_size_of_the_moment():
    ticks = market([10] * 12, dict.fromkeys(range(1, 12), (9, -1)))
    found = quote(ticks, limit=None, size=pd.Series([1] * 9 + [2] * 2 + [50]))
    assert [fill[:2] for fill in fills(found)] == [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (10, 2), (11, 2)]
    other = market([10] * 12, symbol="BIG", session=1)
    both = pd.concat([ticks, other], ignore_index=True)
    assert len(fills(quote(both, limit=None, size={ticks["symbol"][0]: 1, "BIG": 50}))) == 5


def test_a_converted_folder_is_read_in_pieces_to_the_same_fills(tmp_path, monkeypatch):
    ticks = mt.simulate_ticks(6000, symbols=2, sessions=2)
    ticks["mine"] = best_forecast(ticks, 10)["h10"]
    handle, settings = mt.convert_ticks(ticks, tmp_path / "ticks"), {"policy": mt.Quote(), "threshold": 0.002}
    settings |= {"latency": "1ms", "fee_bps": 0}
    expected = mt.backtest("mine", mt.split(ticks)[0], **settings)
    train, read, sizes = mt.split(handle)[0], type(handle).__getitem__, []
    monkeypatch.setattr(replay, "_TABLE_ROWS", 1000)
    monkeypatch.setattr(type(handle), "__getitem__", lambda *a: sizes.append(len(t := read(*a))) or t)
    for forecast in ("mine", mt.split(ticks)[0]["mine"]):
        found = mt.backtest(forecast, train, **settings)
        pd.testing.assert_frame_equal(found.trades, expected.trades)
    pd.testing.assert_frame_equal(found.stats("symbol"), expected.stats("symbol"))
    assert max(sizes) == 1000


def test_a_latency_past_the_end_of_the_clock_fills_nothing():
    ticks = market([10, 9, 9])
    assert START + pd.Timedelta.max.value > 2**63
    assert quote(ticks, latency=pd.Timedelta.max).trades.empty


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mt.Quote(0), "max_position must be positive"),
        (lambda: mt.Quote("5"), "max_position must be a number"),
        (lambda: mt.Quote(queue="fifo"), "queue must be"),
        (lambda: quote(market([1]), policy=mt.Quote), "policy must be None"),
        (lambda: quote(market([1]), hold="1s"), "hold is for crossing"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

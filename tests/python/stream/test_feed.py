"Raw messages pushed one by one, against `read_ticks` and `predict` on a file of the same messages."

import copy
import functools
import pickle
from pathlib import Path

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from markets import SAMPLE_DATA, START, gap, random_model

import ma_transformer as mt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the readers', of what these files hold
HERE = Path(__file__).parent
DATA = HERE.parent / "data"
MODEL = random_model(mt.simulate_ticks(500, levels=2), width=8)
HOUR = 3600 * 10**9


def sample(name):
    if not (SAMPLE_DATA / name).exists():
        pytest.skip("no sample data")
    return SAMPLE_DATA / name


def records_of(path):
    return dbn.DBNDecoder().write_and_decode(pa.input_stream(path).read())


def pushed(feed, records):
    return [feed.latest for record in records if feed.push(record) is not None]


def assert_as_batch(events, model, ticks):
    "One forecast for each row, with the same time, symbol and values."
    found = pd.DataFrame(events, columns=["time", "symbol", "forecast"])
    found = found.sort_values("symbol", kind="stable")
    ticks = ticks.assign(symbol=ticks["symbol"].astype(str))
    ticks = ticks.assign(
        **{
            name: 0.0 if "sz" in name or "side" in name else np.nan
            for name in model.features.columns
            if name not in ticks
        }
    )
    expected = model.predict(ticks).loc[ticks.sort_values("symbol", kind="stable").index]
    assert found["symbol"].tolist() == ticks["symbol"][expected.index].tolist()
    assert found["time"].tolist() == ticks["time"].astype("int64")[expected.index].tolist()
    np.testing.assert_allclose(
        np.stack(found["forecast"]), expected, rtol=1e-4, atol=1e-4 * expected.std().fillna(0).max()
    )


def order(time, action, side="N", price=None, size=0, number=0, flags=dbn.F_LAST, instrument=7, publisher=1):
    price = dbn.UNDEF_PRICE if price is None else round(price * 1e9)
    kinds = dbn.Action.from_str(action), dbn.Side.from_str(side)
    return dbn.MBOMsg(publisher, instrument, time, number, price, size, *kinds, time, flags)


@functools.cache
def order_records(count=3000):
    "Two instruments whose events interrupt each other, with sweeps, clears, unknown orders and a long pause."
    rng, time, records = np.random.default_rng(0), START, []
    for n in range(count):
        time += int(rng.integers(3) * 10**7) + (2 * HOUR if n == count // 2 else 0)
        action = rng.choice(list("ACMTFR"), p=[0.4, 0.3, 0.15, 0.1, 0.048, 0.002])
        side = rng.choice(list("BAN" if action == "T" else "BA"))
        price = 100 + (-1 if side == "B" else 1) * rng.integers(1, 6) / 4
        flags = dbn.F_LAST * (rng.random() < 0.5 or n >= count - 2)
        size, number = map(int, rng.integers(1, [9, 40]))
        records.append(
            order(
                time,
                action,
                side,
                price,
                size,
                number,
                flags,
                7 + (n % 2 if n >= count - 2 else int(rng.integers(2))),
            )
        )
    return records


def test_made_up_orders(tmp_path):
    metadata = dbn.Metadata("TEST", START, dbn.SType.INSTRUMENT_ID, dbn.SType.INSTRUMENT_ID, dbn.Schema.MBO)
    (tmp_path / "orders.dbn").write_bytes(b"".join(map(bytes, [metadata, *order_records()])))
    ticks, feed = mt.read_ticks(tmp_path / "orders.dbn"), MODEL.feed()
    assert_as_batch(pushed(feed, order_records()), MODEL, ticks)
    assert ticks["session"].nunique() == 4 and feed.counts["session_gaps"] == 2
    assert (feed.counts["messages"], feed.counts["events"]) == (3000, len(ticks))


@pytest.mark.parametrize(
    "path",
    [
        *(f"fixtures/databento-mbp-1.v{version}.dbn" for version in (1, 2, 3)),
        *(f"faults/dbn_live_{name}.dbn" for name in ("v1", "remap", "mixed")),
    ],
)
def test_every_version_of_dbn_and_live_captures(path):
    assert_as_batch(pushed(MODEL.feed(), records_of(DATA / path)), MODEL, mt.read_ticks(DATA / path))


@pytest.mark.parametrize(
    "name",
    [
        "esh4-glbx-mdp3-20231225.mbo.dbn.zst",
        "futures_mbp-1_2024-07-01.dbn.zst",
        "futures_trades_2024-07-01.dbn.zst",
        "test_data.mbp-10.v1.dbn.zst",
        "test_data.mbp-10.v3.dbn.zst",
        "test_data.tbbo.v2.dbn.zst",
    ],
)
def test_databentos_samples(name):
    path = sample(f"databento/{name}")
    ticks = mt.read_ticks(path)
    model = random_model(ticks, width=8) if ticks["bid_px_00"].count() > 100 else MODEL
    assert_as_batch(pushed(model.feed(), records_of(path)), model, ticks)


def tardis_increments(path, rows=3000):
    rng = np.random.default_rng(0)
    event = (rng.random(rows) < 0.4).cumsum()
    stamp, side = START // 1000 + 5000 * event, rng.choice([-1, 1], rows)
    table = {
        "exchange": "bourse",
        "symbol": rng.choice(["ACME", "ZETA"], rows),
        "timestamp": stamp,
        "local_timestamp": stamp,
        "is_snapshot": np.isin(event % 200, (5, 6)),
        "side": np.where(side < 0, "bid", "ask"),
        "price": 100 + side * rng.integers(1, 9, rows) / 2,
        "amount": rng.integers(5, size=rows) / 10,
    }
    pd.DataFrame(table).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("real", [False, True])
def test_tardis_increments(real, tmp_path):
    path = (
        sample("tardis/deribit_incremental_book_L2_BTC-PERPETUAL.csv")
        if real
        else tardis_increments(tmp_path / "book.csv")
    )
    feed, events = MODEL.feed(await_snapshot=True), []
    for row in pd.read_csv(path).itertuples():
        stamp = 1000 * row.local_timestamp
        events += feed.flush(stamp)
        feed.level(stamp, row.symbol, row.side, row.price, row.amount, last=False, snapshot=row.is_snapshot)
    assert_as_batch(events + feed.flush(), MODEL, mt.read_ticks(path))
    assert real or feed.counts["before_snapshot"] > 0


def test_leans_raw_quotes_and_trades():
    paths = [sample(f"lean/equity/usa/tick/ibm/20131007_{kind}.zip") for kind in ("quote", "trade")]
    quotes, trades = (pd.read_csv(path, header=None) for path in paths)
    rows = pd.concat([quotes.iloc[:, :5].assign(trade=False), trades.iloc[:, :3].assign(trade=True)])
    rows = rows[rows[0] < 37_000_000].sort_values(0, kind="stable")
    midnight = pd.Timestamp("2013-10-07", tz="America/New_York").value
    ticks = mt.read_ticks(paths)
    ticks = ticks[ticks["time"].astype("int64") < midnight + 37_000 * 10**9]
    model = random_model(ticks, width=8)
    feed, events = model.feed(), []
    for ms, price, size, ask, ask_size, is_trade in rows.itertuples(index=False):
        events += feed.flush(stamp := midnight + ms * 10**6)
        if is_trade:
            feed.trade(stamp, "IBM", None, price / 1e4, size, last=False)
        if price and not is_trade:
            feed.quote(stamp, "IBM", "bid", price / 1e4, size, last=False)
        if ask and not is_trade:
            feed.quote(stamp, "IBM", "ask", ask / 1e4, ask_size, last=False)
    assert_as_batch(events + feed.flush(), model, ticks)


def push_rows(feed, ticks, own=()):
    events, books = [], ticks.filter(regex="^(bid|ask)_").to_numpy()
    for row, book in zip(ticks.itertuples(), books, strict=True):
        for name in own:
            feed.set(row.symbol, name, getattr(row, name))
        if row.trade_sz:
            feed.trade(row.time.value, row.symbol, row.trade_side, row.trade_px, row.trade_sz, last=False)
        feed.book(row.time.value, row.symbol, book)
        events.append(feed.latest)
    return events


def test_whole_books_and_own_columns():
    ticks = mt.simulate_ticks(600, symbols=2, levels=3).assign(mine=np.sin(np.arange(600)))
    model = random_model(ticks.drop(columns=ticks.filter(like="_02")), own=("mine",), width=8)
    assert_as_batch(push_rows(model.feed(), ticks.sort_values("time", kind="stable"), ["mine"]), model, ticks)


def test_a_book_worked_by_hand():
    feed = MODEL.feed()
    for number, (side, price, size) in enumerate(
        [("bid", 10, 5), ("bid", 10, 2), ("bid", 9, 1), ("ask", 11, 4), ("ask", 12, 6)]
    ):
        feed.order(START, "A", "add", number, side, price, size, last=False)
    feed.order(START, "A", "cancel", 1, last=False)
    feed.order(START, "A", "modify", 2, "bid", 8, 3, last=False)
    feed.trade(START, "A", "buy", 11, 4, last=False)
    feed.trade(START, "A", "buy", 12, 1, last=False)
    feed.order(START, "A", "cancel", 3, size=4, last=False)
    assert feed.latest is None and feed.flush(START) == []
    feed.order(START, "A", "cancel", 4, size=1)
    np.testing.assert_array_equal(feed.tick("A"), [10, 12, 5, 5, 8, np.nan, 3, 0, 11.2, 5, 1])
    assert np.isnan(feed.clear(START, "A")).all() and feed.tick("A").filter(like="_px").isna().all()


def test_a_halt_and_the_trading_after_it_are_sessions():
    ticks, feed = mt.simulate_ticks(300, levels=2, sessions=1), MODEL.feed()
    name, events = ticks["symbol"][0], push_rows(feed, ticks[:100])
    feed.halt(name)
    events += push_rows(feed, ticks[100:200])
    assert "quiet" not in feed.health(START * 2)["problem"].tolist()
    feed.resume(name)
    events += push_rows(feed, ticks[200:])
    assert_as_batch(events, MODEL, ticks.assign(session=np.arange(300) // 100))
    assert "quiet" in feed.health(START * 2)["problem"].tolist()


def test_statuses_venues_gaps_and_other_records():
    feed = MODEL.feed()
    status = functools.partial(dbn.StatusMsg, 1, 7, START, START)
    records = [
        dbn.SymbolMappingMsg(0, 7, START, dbn.SType.PARENT, "A.FUT", dbn.SType.RAW_SYMBOL, "AH4", 0, 0),
        dbn.SystemMsg(START, "heartbeat"),
        order(START, "A", "B", 10, 5, 1),
        order(START, "A", "B", 9, 2, 1, publisher=2),
        *[status(action) for action in (dbn.StatusAction.HALT, dbn.StatusAction.PAUSE)],
        status(dbn.StatusAction.TRADING, is_trading=dbn.TriState.YES),
        status(dbn.StatusAction.SUSPEND),
        *[order(START, "T", "B", 10, 1, flags=dbn.F_LAST | dbn.F_MAYBE_BAD_BOOK)] * 2,
        dbn.TradeMsg(1, 7, START, 10 * 10**9, 1, dbn.Action.TRADE, dbn.Side.BID, 0, START),
    ]
    assert [event.symbol for event in pushed(feed, records)] == ["AH4", "AH4@2", "AH4", "AH4"]
    assert (feed.tick("AH4")["bid_px_00"], feed.tick("AH4@2")["bid_px_00"]) == (10, 9)
    counted = {name: count for name, count in feed.counts.items() if count}
    assert counted == {
        "messages": 5,
        "events": 4,
        "halts": 2,
        "gaps": 1,
        "other_records": 1,
        "repeated_trades": 1,
    }


def test_sequence_numbers():
    feed = MODEL.feed()
    assert [feed.in_sequence(n) for n in (5, 6, 6, 4, 9, 10)] == [True, True, False, False, True, True]
    assert feed.in_sequence(1, channel=1) and (feed.counts["repeated_messages"], feed.counts["gaps"]) == (
        2,
        1,
    )


@pytest.mark.parametrize(
    "shift, counted",
    [(2 * HOUR, (1, 1, 1)), (HOUR // 2, (1, 1, 0)), (-2 * HOUR, (1, 0, 0))],
)
def test_one_wrong_stamp_costs_no_session(shift, counted):
    ticks, feed = mt.simulate_ticks(1500, levels=2, sessions=1), MODEL.feed()
    wrong = ticks.assign(time=ticks["time"] + pd.to_timedelta(shift * (ticks.index == 1000)))
    found = pd.DataFrame([event.forecast for event in push_rows(feed, wrong)], columns=MODEL.outputs)
    expected, cold = MODEL.predict(ticks)[-100:], MODEL.predict(ticks[1000:])[-100:]
    assert gap(found[-100:], expected) < min(gap(cold, expected) / 3, 0.05)
    assert tuple(feed.counts[name] for name in ("stamps_behind", "stamps_ahead", "session_gaps")) == counted


def restored(feed):
    other = MODEL.feed()
    other.restore(feed.snapshot())
    return other


@pytest.mark.parametrize("clone", [restored, copy.copy, lambda feed: pickle.loads(pickle.dumps(feed))])
@pytest.mark.parametrize("after", [0, 700, 1503])
def test_a_feed_carries_on_from_the_middle_of_an_event(clone, after):
    records, feed = order_records(), MODEL.feed()
    cut = 1 + next(n for n in range(after, 3000) if str(records[n].action) == "T" and not records[n].flags)
    pushed(feed, records[:cut])
    twin = clone(feed)
    assert twin.snapshot() == feed.snapshot() and copy.copy(twin).flush()
    np.testing.assert_equal(pushed(feed, records[cut:]), pushed(twin, records[cut:]))
    assert twin.counts == feed.counts


def test_a_wrong_snapshot_is_refused_and_changes_nothing():
    feed = MODEL.feed()
    pushed(feed, order_records()[:100])
    state, other = feed.snapshot(), random_model(mt.simulate_ticks(100), width=8).feed()
    for wrong, message in [
        (state[:-1], "damaged"),
        (MODEL.stream().snapshot(), "not a snapshot of a feed"),
        (other.snapshot(), "another model"),
    ]:
        with pytest.raises(ValueError, match=f"cannot restore the snapshot: .*{message}"):
            feed.restore(wrong)
    assert feed.snapshot() == state


def test_a_stored_feed_carries_on():
    "It was taken after 80 rows, in an event of another symbol, with a stream's snapshot of version 2 inside."
    stored = HERE.parent / "model" / "version_1"
    model, ticks = mt.load(f"{stored}.safetensors"), pd.read_parquet(f"{stored}.parquet")
    ticks, feed = ticks[ticks["session"] == ticks["session"].iloc[80]], model.feed()
    feed.restore((HERE / "feed_version_1.snapshot").read_bytes())
    later = ticks.loc[ticks.index >= 80]
    found = [event.forecast for event in push_rows(feed, later, ["mine"])]
    np.testing.assert_allclose(
        found, later[model.outputs], rtol=0, atol=1e-4 * ticks[model.outputs].std().min()
    )


@pytest.mark.parametrize(
    "call, arguments, error, message",
    [
        ("order", (START, "7", "delete", 1), ValueError, "action must be one of 'add'"),
        ("order", (START, "7", "add", 1, None, 10, 1), ValueError, "side must be one of 'bid'"),
        ("order", (START, "7", "add", 1, "bid", 10), ValueError, "needs a size"),
        ("order", (START, "7", "cancel", "a1"), TypeError, "order_id must be a whole number"),
        ("order", (START, "7", "cancel", 2**64), ValueError, "64 bits"),
        ("level", (START, "7", "bid", 1.797e308, 1), ValueError, "price .* too large"),
        ("level", (START, "7", "bid", np.nan, 1), ValueError, "needs a price"),
        ("quote", (START, "7", "bid", 10, -1), ValueError, "size -1 is negative"),
        ("quote", (START, 7, "bid", 10, 1), TypeError, "symbol must be text"),
        ("trade", (START, "7", "buy", "10", 1), TypeError, "price must be a number"),
        ("trade", (1.7e18, "7", "buy", 10, 1), TypeError, "whole nanoseconds"),
        ("trade", (pd.NaT.value, "7", "buy", 10, 1), ValueError, "time is missing"),
        ("book", (START, "7", [1, 2, 3]), ValueError, "got 3 values"),
        ("book", (START, "7", [1, np.inf, 3, 4]), ValueError, "too large"),
        ("set", ("7", "mine", 1.0), ValueError, "no own column mine"),
        ("tick", ("8",), ValueError, "no message for the symbol 8"),
        ("push", ({"price": 1},), TypeError, "for other vendors"),
        ("push", (bytes(order(START, "R"))[:-4],), ValueError, "cut short"),
        ("push", (order(START, "A", "N", 10, 1),), ValueError, "no side"),
        ("push", (order(dbn.UNDEF_TIMESTAMP, "R"),), ValueError, "no ts_recv"),
    ],
)
def test_a_bad_message_raises_and_changes_nothing(call, arguments, error, message):
    feed = MODEL.feed()
    feed.push(order(START, "A", "B", 10, 5, 1, flags=0))
    before = feed.snapshot()
    with pytest.raises(error, match=message):
        getattr(feed, call)(*arguments)
    assert feed.snapshot() == before


def test_a_feed_swaps_every_symbol_or_none():
    ticks = mt.simulate_ticks(1200, symbols=2, levels=2, sessions=1)
    new, feed = random_model(ticks, width=12, seed=1), MODEL.feed()
    in_time = ticks.sort_values("time", kind="stable")
    push_rows(feed, in_time[:900])
    before = feed.snapshot()
    with pytest.raises(ValueError, match="same columns"):
        feed.swap(random_model(mt.simulate_ticks(100, levels=1), width=8))
    assert feed.snapshot() == before
    feed.swap(new)
    found = [event.forecast for event in push_rows(feed, in_time[900:])]
    expected = new.predict(ticks).loc[in_time.index[900:]]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * expected.std().min())

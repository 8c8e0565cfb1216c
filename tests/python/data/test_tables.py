"Tables of people's own: other names, other spellings of time, and what must be refused or counted."

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.readers.tables.threads import prefetch

FIXTURES = Path(__file__).parent / "fixtures"
TIME = pd.Timestamp("2024-01-31 14:30:00.5Z")
BEST = ["bid_px_00", "ask_px_00", "bid_sz_00", "ask_sz_00"]
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "header",
    [
        "timestamp,bid_price,ask_price,bid_volume,ask_volume",
        "DateTime,Best Bid,Best Offer,Bid Qty,Offer Qty",
        "ts,bids[0].price,asks[0].price,bids[0].amount,asks[0].amount",
        "Etc/UTC,L1-BidPrice,L1-AskPrice,L1-BidSize,L1-AskSize",
        "time,priceBid,priceAsk,sizeBid,sizeAsk",
        "t,bp1,ap1,bv1,av1",
        "time,bid,ask,bsize,asize",
        "sip_timestamp,bid1,ask1,bid1_shares,ask1_shares",
        "created_at,Bid Price ($),Ask Price ($),Bid Size (lots),Ask Size (lots)",
    ],
)
def test_the_usual_names_are_recognised(read, header):
    (row,) = read(header, "1706711400500,10,11,1,2")[["time", *BEST]].itertuples(index=False)
    assert row == (TIME, 10, 11, 1, 2)


@pytest.mark.parametrize("first", [0, 1])
def test_levels_count_from_0_or_1(read, first):
    header = ",".join(f"{side}_price_{first + level}" for level in (1, 0) for side in ("ask", "bid"))
    ticks = read(f"time,{header}", "1706711400,12,9,11,10")
    assert ticks.filter(like="_px").iloc[0].tolist() == [10, 11, 9, 12]
    assert "bid_px_01" not in read(f"time,{header}", "1706711400,12,9,11,10", levels=1)


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        *(("time", f"1706711400{rest}") for rest in (".5", "500", "500000", "500000000")),
        ("time", "1.7067114005E+12"),
        ("time", "1 706 711 400 500"),
        ("time", "20240131143000500"),
        ("time", "2024.01.31D14:30:00.500"),
        ("time", "31-Jan-24 14:30:00.5"),
        ("time", '"January 31, 2024 2:30:00.5 PM"'),
        ("time", "2024-01-31 09:30:00.5 EST"),
        ("time", "2024-01-31T20:00:00.5+05:30[Asia/Kolkata]"),
        ("Time (EET)", "2024.01.31 16:30:00.500"),
        ("date,time", "31JAN2024,0D14:30:00.5"),
        ("TradingDay,UpdateTime,UpdateMillisec", "20240131,14:30:00,500"),
    ],
)
def test_the_usual_spellings_of_a_time(read, header, stamp):
    assert read(f"{header},bid,ask", f"{stamp},10,11")["time"].tolist() == [TIME]


@pytest.mark.parametrize(
    ("lines", "message", "options"),
    [
        (["time,bid,ask", "01/02/2024 14:30:00.5,10,11"], "line 2.*dayfirst=", {"dayfirst": True}),
        (["time,bid,ask", "14:30:00.5,10,11"], "no date.*date=", {"date": "2024-02-01"}),
        (["time,bid,ask", "52200500,10,11"], "line 2.*unit=", {"unit": "ms", "date": "2024-02-01"}),
        (["time\tbid\task", "1706797800500\t10,000\t11,000"], "decimal=", {"decimal": ","}),
        (["1706797800500,10,11"], "columns=", {"columns": {"time": 0, "bid_px": 1, "ask_px": 2}}),
        (
            ["time,geld,brief", "1706797800500,10,11"],
            "'geld'.*columns=",
            {"columns": {"bid_px": "geld", "ask_px": "brief"}},
        ),
        (["time,bid,bid_px,ask", "1706797800500,10,0,11"], "both 'bid' and", {"columns": {"bid_px": "bid"}}),
    ],
)
def test_what_is_ambiguous_names_the_argument_that_settles_it(read, lines, message, options):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        read(*lines)
    (row,) = read(*lines, **options)[["time", *BEST[:2]]].itertuples(index=False)
    assert row == (TIME + pd.Timedelta("1D"), 10, 11)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time,bid,ask", "1.69E+12,10,11", "1.69E+12,10,12"], "spreadsheet has rounded"),
        (["time,bid,ask", *["1690000000000,10,11"] * 12], "spreadsheet has rounded"),
        (["time,bid,ask", "30:00.5,10,11"], "spreadsheet has cut off"),
        (["time,open,high,low,close", "1706711400,1,2,1,2"], "ohlcv"),
        (["time,side,update_type,price,qty", "1706711400,b,snap,10,1"], "holds updates"),
        (["time,bid,ask", "1706711400,10,11", "1706711401000,10,11"], "line 3"),
        (["time,bid,ask,bid_size,ask_size", "1706711400,10,11,-1,1"], "line 2.*negative"),
        (["time,bid,ask"], "is empty"),
        (["time,name,bid,ask", "1706711400,a;b,10,11"], "does not hold a table"),
        (["time,bid,ask", "1706711400,10," + "1" * (1 << 21)], "longer than 1,048,576 bytes"),
        (
            ["time," + ",".join(f"bid{n},ask{n}" for n in range(1001)), "1706711400" + ",1" * 2002],
            "limit is 1,000",
        ),
    ],
)
def test_what_cannot_be_read_is_refused(read, lines, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        read(*lines)


def test_an_archive_that_expands_without_end_is_refused(tmp_path):
    block = gzip.compress(b"\n" * (1 << 24), 9)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"time,bid,ask\n1706711400,1,2\n") + block * 8)
    with pytest.raises(ValueError, match="unpacks to more than 1,000 times"):
        mt.read_ticks(tmp_path / "t.gz")


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (["time,bid,ask", "1706711401,1,2", "1706711400,1,2"], r"out of time order, sorted: 1 .*line 3"),
        (["time,sym,bid,ask", "1706711400,abc,1,2", "1706711401,ABC,1,2"], "almost alike.*abc and ABC"),
        (["time,bid,ask,bid_n,ask_n", "1706711400,1,2,3,4", "1706711401,1,2,3,4"], "without sizes.*'bid_n'"),
        (["time,price,size", "1706711400,1,2", "1706711401,1,0"], "trades of size 0.*line 3"),
    ],
)
def test_what_is_doubtful_warns_once_and_loses_no_row(read, lines, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        assert len(read(*lines)) == 2
    assert len(caught) == 1


def test_local_times_across_both_changes_of_the_clocks(read):
    times = pd.DatetimeIndex(
        [
            *pd.date_range("2024-03-10 05:00Z", periods=12, freq="20min"),
            *pd.date_range("2024-11-03 04:00Z", periods=12, freq="20min"),
        ]
    )
    lines = times.tz_convert("America/New_York").strftime("%m/%d/%Y %H:%M,1,2")
    with pytest.warns(UserWarning, match=r"repeated hour.*: 6"):
        ticks = read("time,bid,ask", *lines, tz="America/New_York", dayfirst=False)
    assert ticks["time"].tolist() == times.tolist()
    with pytest.raises(ValueError, match="clocks skip"):
        read("time,bid,ask", "2024-03-10 02:30,1,2", tz="America/New_York")


def test_a_dict_of_frames_keeps_its_symbols():
    frame = pd.DataFrame({"bid": [1.5], "ask": 2}, [TIME.tz_convert("Asia/Tokyo")])
    ticks = mt.read_ticks(pd.concat({"B": frame, "A": frame}))
    assert ticks[["time", "session", "symbol"]].to_numpy().tolist() == [[TIME, 0, "A"], [TIME, 1, "B"]]


def test_lobster_needs_a_date_equal_lengths_and_whole_prices(tmp_path):
    for kind in ("message", "orderbook"):
        shutil.copy(next(FIXTURES.glob(f"*_{kind}_1.csv")), book := tmp_path / f"{kind}.csv")
    with pytest.raises(ValueError, match=r"no date.*date="):
        mt.read_ticks(book)
    assert mt.read_ticks(tmp_path, date="2024-07-01")["time"][2] == pd.Timestamp("2024-07-01 13:30:01Z")
    for text, message in (
        ("500300,100,500100,300\n" * 2, r"orderbook\.csv is truncated: it ends at line 2"),
        ("500300,100,500100,300\n" * 4, r"message\.csv is truncated: it ends at line 3"),
        ("500.300;100;500.100;300\n" * 3, r"orderbook\.csv, line 1.*decimal="),
    ):
        book.write_text(text)
        with pytest.raises(ValueError, match=message):
            mt.read_ticks(book, date="2024-07-01")
    (tmp_path / "message.csv").write_text("34.200,5;1;11;300;500.100;1\n" * 3)
    assert mt.read_ticks(book, date="2024-07-01", decimal=",")["ask_px_00"][0] == 50.03


def test_other_kinds_of_lean_and_taq_files(read):
    future = read(
        "52200500,1310.5,5,,,usa,0",
        "52200500,,,1310.7,3,usa,0",
        name="future/comex/tick/gc/20240131_gc_tick_quote_202402.csv",
    )
    assert future[["time", *BEST]].to_numpy().tolist() == [[TIME, 1310.5, 1310.7, 5, 3]]
    equity = read("34200500,500100,3,500300,1,Q,1,", name="20240131_acme_Quote_Tick.csv")
    assert equity[["time", *BEST]].to_numpy().tolist() == [[TIME, 50.01, 50.03, 3, 1]]
    national = read(
        "DATE,TIME_M,TIME_M_NANO,EX,SYM_ROOT,SYM_SUFFIX,BID,BIDSIZ,ASK,ASKSIZ,BEST_BID,BEST_BIDSIZ,BEST_ASK,BEST_ASKSIZ",
        "20240131,9:30:00.5,7,N,ACME,B,9,9,12,9,10,1,11,2",
    )
    assert national[["time", "symbol", *BEST]].to_numpy().tolist() == [
        [TIME + pd.Timedelta(7), "ACME.B", 10, 11, 1, 2]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_feed_of_orders_matches_a_recount(seed, monkeypatch):
    monkeypatch.setattr("ma_transformer.readers.tables.columnar.BATCH_CELLS", 500)
    rng, resting, records, expected = np.random.default_rng(seed), {"X": {}, "Y": {}}, [], {"X": [], "Y": []}
    for n in range(600):
        symbol, order, side = rng.choice(["X", "Y"]), int(rng.integers(30)), rng.choice(["A", "B"])
        orders, price, size = resting[symbol], int(rng.integers(1, 9)) / 4, int(rng.integers(1, 5))
        action = rng.choice(["C", "M", "T", "R"], p=[0.5, 0.3, 0.18, 0.02]) if order in orders else "A"
        if action == "C":
            side, price, left = orders[order]
            orders[order] = side, price, left - (size := min(size, left))
        elif action in "AM":
            orders[order] = side, price, size
        resting[symbol] = orders = {k: v for k, v in orders.items() if v[2] and action != "R"}
        records.append(
            (TIME.value + n, symbol, action, side, price, size, order, 128 * (rng.random() < 0.6 or n > 550))
        )
        if records[-1][-1]:
            prices = [
                sorted({p for s, p, _ in orders.values() if s == k}, reverse=k == "B")[1:2] or [0]
                for k in "BA"
            ]
            sizes = [
                sum(q for s, p, q in orders.values() if [p] == at and s == k)
                for k, at in zip("BA", prices, strict=True)
            ]
            expected[symbol].append([*prices[0], *prices[1], *sizes])
    feed = pd.DataFrame(
        records, columns=["ts_recv", "symbol", "action", "side", "price", "size", "order_id", "flags"]
    )
    ticks = mt.read_ticks(feed, levels=2)
    assert ticks.filter(like="_01").fillna(0).to_numpy().tolist() == expected["X"] + expected["Y"]
    assert ticks["trade_sz"].sum() == feed["size"][feed["action"] == "T"].sum()


def test_days_saved_apart_stay_apart_though_each_calls_itself_session_0(tmp_path):
    day = mt.simulate_ticks(50, levels=1)
    for n in range(2):
        day.assign(time=day["time"] + pd.Timedelta(days=n)).to_parquet(tmp_path / f"{n}.parquet")
    assert mt.read_ticks(tmp_path)["session"].tolist() == [0] * 50 + [1] * 50
    assert mt.convert_ticks(tmp_path, tmp_path / "out")[:]["session"].tolist() == [0] * 50 + [1] * 50


def test_a_converted_session_stays_whole_across_a_silence(tmp_path, monkeypatch):
    hours = pd.date_range("2024-01-31", periods=6, freq="2h", tz="UTC")
    handle = mt.convert_ticks(pd.DataFrame({"time": hours, "bid": 1, "ask": 2}), tmp_path, session_gap="3h")
    monkeypatch.setattr("ma_transformer.data.folder._TABLE_CELLS", 1)
    assert mt.read_ticks(handle)["session"].tolist() == [0] * 6


@pytest.mark.parametrize(
    ("stamp", "message"),
    [
        ("15/01/2024 10:00:00 +25:00", "whose offset no zone has"),
        ("15/01/2024 10:00:00 +01:99", "which is not a time"),
        ("15/01/1965 10:00:00", "not between 1970 and 2100"),
    ],
)
def test_an_impossible_stamp_is_refused(stamp, message, read):
    with pytest.raises(ValueError, match=f"line 2.*{message}"):
        read("time,bid,ask", f"{stamp},1,2")


def test_the_first_day_of_1970_is_a_date(read):
    assert read("time,bid,ask", "01.01.1970 10:00:00,1,2")["time"][0].value == 36_000 * 10**9


def test_a_file_of_series_says_where_to_go(read):
    with pytest.raises(ValueError, match=r"ma_transformer\.data\.UEA"):
        read("@classLabel true a", "@data", "1,2,3:a", name="Toy_TRAIN.ts")


def test_the_outputs_of_a_run_beside_the_ticks_are_not_read_as_ticks(read, tmp_path):
    alone = read("time,bid_px_00,ask_px_00", "2024-01-31T10:00:00Z,1,2")
    (tmp_path / "out").mkdir()
    for name in ("model.safetensors", "metrics.json", "report.html"):
        (tmp_path / "out" / name).write_bytes(bytes(64))
    assert mt.read_ticks(tmp_path).equals(alone)


def test_prefetching_keeps_the_order_and_the_place_of_an_error():
    def items():
        yield from ([], [1], [2])
        raise ValueError("the fourth")

    seen = []
    with pytest.raises(ValueError, match="the fourth"):
        seen.extend(prefetch(items()))
    assert seen == [[], [1], [2]]

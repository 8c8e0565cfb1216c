"Each vendor's own rules, as the table in the page on reading cites them. Every line here is made up."

import json
from pathlib import Path

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.readers.tables import sources

FAULTS = Path(__file__).parent / "faults"
pytestmark = pytest.mark.filterwarnings("error")


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize(("day", "sides"), [("2014-07-11", [-1, -1, -1]), ("2014-07-14", [1, 0, -1])])
def test_lobster_hidden_executions(day, sides, tmp_path):
    write(tmp_path / f"Z_{day}_orderbook_1.csv", *["500200,300,500000,400"] * 3)
    write(tmp_path / f"Z_{day}_message_1.csv", *(f"34201,5,0,7,{p},1" for p in (500200, 500150, 500000)))
    assert mt.read_ticks(tmp_path)["trade_side"].tolist() == sides


OPTION = "_american_call_51000000_20240315"


@pytest.mark.parametrize(
    ("folder", "contract", "row", "utc", "warns"),
    [
        ("equity/usa/tick/zz", "", "122500,3,127500,4,Q,1,0", "15:00", False),
        ("equity/india/tick/zz", "", "122500,3,127500,4,,,0", "04:30", True),
        ("option/usa/tick/zz", OPTION, "122500,3,127500,4,,0", "15:00", False),
        ("indexoption/usa/tick/zz", "_european_put_51000000_20240315", "122500,3,127500,4,,0", "15:00", True),
        ("futureoption/cme/tick/zz/202403", OPTION, "12.25,3,12.75,4,,0", "10:00", False),
        ("future/cbot/tick/zz", "_202403", "12.25,3,12.75,4,,0", "10:00", False),
        ("future/hkfe/tick/zz", "_202403", "12.25,3,12.75,4,,0", "10:00", True),
        ("forex/fxcm/tick/zz", "", "12.25,12.75", "15:00", False),
        ("forex/oanda/tick/zz", "", "12.25,12.75", "10:00", False),
        ("cfd/oanda/tick/zz", "", "12.25,12.75", "10:00", False),
        ("cfd/fxcm/tick/zz", "", "12.25,12.75", "10:00", True),
        ("crypto/coinbase/tick/zz", "", "12.25,3,12.75,4,0", "10:00", False),
        ("cryptofuture/binance/tick/zz", "", "12.25,3,12.75,4,0", "10:00", False),
        ("index/usa/tick/zz", "", "12.25,0,,,0", "16:00", True),
        ("elsewhere", OPTION, "122500,3,127500,4,,0", "15:00", True),
        ("elsewhere", OPTION, "12.25,3,12.75,4,,0", "10:00", True),
    ],
)
def test_lean_scale_and_clock(folder, contract, row, utc, warns, tmp_path, recwarn):
    kind, price = ("trade", "trade_px") if folder.startswith("index/") else ("quote", "bid_px_00")
    path = write(tmp_path / folder / f"20240304_zz_tick_{kind}{contract}.csv", f"36000000,{row}")
    ticks = mt.read_ticks(path)
    assert (ticks["time"][0], ticks[price][0]) == (pd.Timestamp(f"2024-03-04 {utc}Z"), 12.25)
    assert len(recwarn) == warns
    assert mt.read_ticks(path, tz="Asia/Tokyo")["time"][0] == pd.Timestamp("2024-03-04 01:00Z")


def test_lean_takes_its_clocks_from_the_database_in_its_folder(tmp_path):
    zones = {"Cfd-fxcm-[*]": "UTC-05", "Cfd-fxcm-AA": "UTC", "Future-ose-[*]": "Asia/Tokyo"}
    entries = {name: {"dataTimeZone": zone} for name, zone in zones.items()}
    database = write(tmp_path / "market-hours/market-hours-database.json", json.dumps({"entries": entries}))
    for name in ("aa", "bb"):
        write(tmp_path / f"cfd/fxcm/tick/{name}/20240304_{name}_tick_quote.csv", "36000000,1.5,2")
    write(
        tmp_path / f"futureoption/ose/tick/cc/202403/20240304_cc_tick_quote{OPTION}.csv",
        "36000000,1,1,2,1,,0",
    )
    assert mt.read_ticks(tmp_path)["time"].dt.hour.tolist() == [10, 15, 1]
    database.write_text("[]")
    with pytest.raises(ValueError, match=r"not Lean's database.*pass tz="):
        mt.read_ticks(tmp_path)
    assert mt.read_ticks(tmp_path, tz="UTC")["time"].dt.hour.tolist() == [10] * 3


def test_lean_keeps_two_markets_of_one_ticker_apart(tmp_path):
    for market in ("fxcm", "oanda"):
        write(tmp_path / f"forex/{market}/tick/zz/20240304_zz_tick_quote.csv", "36000000,1.5,2")
    assert mt.read_ticks(tmp_path)["symbol"].tolist() == ["ZZ", "ZZ@forex-oanda"]


def test_a_symbols_rows_do_not_depend_on_the_others(tmp_path):
    trades = write(tmp_path / "20240304_aa_Trade_Tick.csv", *["36000000,122500,3,Q,1,0"] * 3)
    write(tmp_path / "20240304_bb_Quote_Tick.csv", "36000000,122500,3,127500,4,Q,1,0")
    alone, together = mt.read_ticks(trades), mt.read_ticks(tmp_path)
    assert alone["trade_sz"].tolist() == together.query("symbol == 'AA'")["trade_sz"].tolist() == [3] * 3
    assert alone.attrs["notes"] == {"trades from files that give no side, with trade_side 0": 3}


@pytest.mark.parametrize(
    "header",
    [
        "DATE,TIME_M,EX,SYM_ROOT,TR_SCOND,SIZE,PRICE,TR_CORR",
        "DATE,TIME,EX,SYMBOL,COND,SIZE,PRICE,CORR",
        "Date,Time,Exchange,Symbol,Sale Condition,Trade Volume,Trade Price,Trade Correction Indicator",
    ],
)
def test_taq_corrections_and_sale_conditions(header, read):
    volume = [*"@ABCDEFGHIKLNOPRSTUVWXYZ145678", "", "@F I", " 6 X"]
    rows = [*((code, "00", 1) for code in volume), ("", "01", 1), ("", "2", 1), ("", "", 1)]
    rows += [(code, "00", 1000) for code in ("M", "Q", "9", "@  M", "@9 Q")]
    rows += [("@", f"{code:02}", 1000) for code in range(7, 15)]
    lines = [f"20240304,10:00:00,N,ZZ,{sale},{size},20.5,{correction}" for sale, correction, size in rows]
    with pytest.warns(UserWarning, match=r"corrections, dropped: 8 .*official open or close, dropped: 5"):
        assert read(header, *lines)["trade_sz"].tolist() == [1] * (len(volume) + 3)
    with pytest.raises(ValueError, match=r"line 2.*correction codes"):
        read(header, "20240304,10:00:00,N,ZZ,@,1,20.5,05")
    with pytest.raises(ValueError, match="line 2: there are no ticks, but only cancelled"):
        read(header, lines[-1])


@pytest.mark.parametrize(
    ("column", "condition", "bid"),
    [
        *(("QU_COND", code, 11) for code in "ABHORWY"),
        *(("QU_COND", code, 10) for code in "CLNU"),
        *(("QU_CANCEL", code, bid) for code, bid in (("A", 11), ("B", 10), ("C", 11))),
        *(("MODE", code, bid) for code, bid in ((12, 11), (10, 11), (4, 10), (9, 10), (28, 10))),
    ],
)
def test_taq_quote_conditions(column, condition, bid, read):
    quotes = ["N,10,1,13,1,", "P,10.5,1,13,1,", f"P,11,1,13,1,{condition}"]
    ticks = read(f"DT,EX,BID,BIDSIZ,ASK,ASKSIZ,{column}", *(f"2024-03-04 10:00:00,{row}" for row in quotes))
    assert ticks["bid_px_00"].tolist() == [10, 10.5, bid]


@pytest.mark.parametrize("block", [7, 1 << 20])
def test_tardis_waits_for_each_symbols_snapshot(block, read, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", block)
    rows = [
        ("A", False, 1),
        ("B", True, 2),
        ("A", False, 3),
        ("A", True, 4),
        ("B", False, 5),
        ("C", False, 6),
    ]
    lines = [f"x,{name},0,{1709510400000000 + p},{snapshot},bid,{p},1" for name, snapshot, p in rows]
    with pytest.warns(UserWarning, match=r"before the first snapshot, skipped: 3 .*line 2"):
        ticks = read("exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount", *lines)
    assert ticks[["symbol", "bid_px_00"]].to_numpy().tolist() == [["A", 4], ["B", 2], ["B", 5]]


def test_tardis_files_that_are_skipped_beside_others_read_or_say_why_alone():
    assert mt.read_ticks(FAULTS / "tardis_liq/*liquidations*")["trade_sz"].tolist() == [50]
    with pytest.raises(ValueError, match="no ticks, but only Tardis's derivative_ticker"):
        mt.read_ticks(FAULTS / "tardis_dt/*derivative*")


def test_histdata_in_summer_warns_until_the_clock_is_named(read):
    line = "20240701 120000000,1.25,1.5,0"
    with pytest.warns(UserWarning, match=r'summer.*tz="America/New_York".*tz="-05:00"'):
        assert read(line)["time"][0].hour == 17
    assert [read(line, tz=tz)["time"][0].hour for tz in ("America/New_York", "-05:00")] == [16, 17]


NOON = pd.Timestamp("2024-03-04 12:00Z").value
LIVE = bytes(dbn.Metadata("X", NOON, None, dbn.SType.INSTRUMENT_ID, None))


def mapping(instrument, name):
    raw = dbn.SType.RAW_SYMBOL
    return bytes(dbn.SymbolMappingMsg(0, instrument, NOON, raw, name, raw, name, 0, 0))


def trade(at, publisher=1):
    return bytes(dbn.TradeMsg(publisher, 5, NOON, 10**9, 2, dbn.Action.TRADE, dbn.Side.BID, 0, NOON + at))


def quote(at, action=dbn.Action.ADD, publisher=1):
    book = dbn.BidAskPair(bid_px=publisher * 10**9, ask_px=10**11, bid_sz=1, ask_sz=1)
    return bytes(dbn.MBP1Msg(publisher, 5, NOON, 10**9, 2, action, dbn.Side.BID, 0, NOON + at, levels=book))


def test_a_live_capture_with_many_mappings_before_its_first_tick(tmp_path):
    (tmp_path / "live").write_bytes(LIVE + mapping(4, "YY") * 24_000 + mapping(5, "ZZ") + quote(0))
    assert mt.read_ticks(tmp_path)["symbol"].tolist() == ["ZZ"]


@pytest.mark.parametrize("block", [7, 1 << 20])
def test_a_trade_in_two_schemas_counts_once(block, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", block)
    records = [mapping(5, "ZZ"), trade(0), quote(1), trade(2), quote(2, dbn.Action.TRADE), mapping(5, "ZZ")]
    (tmp_path / "live").write_bytes(LIVE + b"".join(records))
    with pytest.warns(UserWarning, match=r"^trades that another file has already, skipped: 1 [^;]*$"):
        ticks = mt.read_ticks(tmp_path)
    assert ticks["trade_sz"].tolist() == [2, 0, 2] and set(ticks["symbol"]) == {"ZZ"}


def test_trades_join_their_own_venue_whichever_file_comes_first(tmp_path):
    (tmp_path / "a").write_bytes(LIVE + trade(5, 40) + trade(6, 39))
    (tmp_path / "b").write_bytes(LIVE + quote(0, publisher=39))
    (tmp_path / "c").write_bytes(LIVE + quote(0, publisher=40))
    trades = mt.read_ticks(tmp_path).query("trade_sz > 0")
    assert trades[["symbol", "bid_px_00"]].to_numpy().tolist() == [["5", 39], ["5@40", 40]]


def test_an_off_market_trade_leaves_the_book_standing():
    ticks = mt.read_ticks(FAULTS / "dbn_xoff")
    np.testing.assert_array_equal(ticks[["bid_px_00", "trade_sz"]].T, [[80] * 5, [0, 0, 0, 2, 0]])


def test_databento_without_symbols_keeps_its_instruments_apart(read):
    lines = (f"{NOON},1,{instrument},1.5,2,B," for instrument in (7, 8))
    ticks = read("ts_recv,publisher_id,instrument_id,price,size,side,symbol", *lines)
    assert ticks["symbol"].tolist() == ["7", "8"]

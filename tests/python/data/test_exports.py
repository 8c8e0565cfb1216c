"What spreadsheets, databases and other vendors' programs make of ticks. Every line here is made up."

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt

TIME = pd.Timestamp("2024-01-31 14:30:00.5Z")
BEST = ["bid_px_00", "ask_px_00", "bid_sz_00", "ask_sz_00"]
pytestmark = pytest.mark.filterwarnings("error")


def values(ticks, *names):
    return ticks[list(names)].to_numpy().tolist()


@pytest.mark.parametrize(
    ("header", "stamp", "options"),
    [
        ("time", "2024-01-31 09:30:00.5 America/New_York", {}),
        ("time", "20240131 09:30:00.5 US/Eastern", {}),
        ("time", "2024-01-31 22:30:00.5 HKT", {}),
        ("time", "2024-01-31 08:30:00.5 CST", {"tz": "America/Chicago"}),
        ("time", "Wed Jan 31 14:30:00.5 2024", {}),
        ("time", "Wed Jan 31 09:30:00.5 EST 2024", {}),
        ("time", "Wed Jan 31 2024 15:30:00.5 GMT+0100 (Central European Standard Time)", {}),
        ("time", "31-JAN-24 02.30.00.500000 PM", {}),
        ("time", "2024-01-31-14.30.00.500000", {}),
        ("time", "31. Jan. 2024 14:30:00.5", {}),
        ("time", "31/Jan/2024:14:30:00.5 +0000", {}),
        ("time", "2024-Jan-31 14:30:00.5", {}),
        ("time", "2024年1月31日 14:30:00.5", {}),
        ("Time (ET)", "2024-01-31 09:30:00.5", {}),
        ("timestamp_est", "2024-01-31 09:30:00.5", {}),
        ("Date[G],Time[G]", "31-JAN-2024,14:30:00.5", {}),
        *(("date,time", f"20240131,143000{rest}", {}) for rest in (".5", "500", "500000", "500000000")),
        ("date,time", "20240131,083000500", {"tz": "America/Chicago"}),
        ("date,time", "20240131,83000500", {"tz": "America/Chicago", "unit": "hhmmss"}),
        ("date,time", "45322,14:30:00.5", {}),
        ("date,time", "45322,0.6041724537", {"unit": "days"}),
        ("time", "45322.6041724537", {"unit": "days"}),
        ("time", "45322.3958391204", {"unit": "days", "tz": "America/New_York"}),
    ],
)
def test_more_spellings_of_a_time(read, header, stamp, options):
    assert read(f"{header},bid,ask", f"{stamp},10,11", **options)["time"].tolist() == [TIME]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["date,time,bid,ask", "2024-01-31,0.6041724537,1,2"], 'line 2.*"days"'),
        (["date,time,bid,ask", "2024-01-31,45322.6041724537,1,2"], 'line 2.*"days"'),
        (["date,time,bid,ask", "2024-01-31,34200,1,2"], 'line 2.*"hhmmss"'),
        (["time,bid,ask", "2024-01-31 08:30:00 CST,1,2"], "line 2.*tz="),
        (["time,bid,ask", "2024-01-31 08:30:00 Mars/Gale,1,2"], "line 2.*unknown"),
        (["time,bid,ask", "2024-01-31 08:30 Asia/Tokyo,1,2", "2024-01-31 08:30 US/Eastern,1,2"], "line 3"),
        (["time,bid,ask", "24-01-15 09:30:00,1,2", "24-01-16 09:30:00,1,2"], "year seems to come first"),
        (["time,type,price,size", "1706711400,TRADE,1,2", "1706711400,QUOTE BID,1,2"], "line 3.*share"),
        (['{"time": 1706711400, "bid": 1, "ask": 2}'] * 2, "is JSON"),
        (["time,bid,ask", "1706711400,1,2", "Totally,1,2"], "line 3"),
    ],
)
def test_what_would_be_misread_is_refused(read, lines, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        read(*lines)


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (["time,bid,ask", *["1/31/2024 9:30,1,2"] * 12], "without seconds.*: 11 .*line 3"),
        (["time,bid,ask", "15-01-24 09:30:00,1,2"], "year last"),
        (["time,buy,sell", "1706711400,2,1"], "bids above the ask"),
        (["time,venue,bid,ask", "1706711400,x,1,2", "1706711400,y,3,4"], "another 'venue'.*line 3"),
        (["time,price,size,side", "1706711400,1,2,1", "1706711400,1,2,0"], "side is 0.*line 3"),
        (["time,bid,ask,bid_size,ask_szie", "1706711400,1,2,3,4"], "without sizes.*ask_szie"),
        (["Time,OrderID,Size,Price,Direction,ask1,bid1", "1706711400,7,1,200,1,300,200"], "LOBSTER"),
    ],
)
def test_what_may_be_misread_warns(read, lines, warning):
    with pytest.warns(UserWarning, match=warning):
        assert len(read(*lines)) == len(lines) - 1


def test_snapshots_of_many_symbols_and_venues_are_not_suspect(read):
    lines = (f"2024-01-31 09:{minute},{name},{name}x,1,2" for minute in range(30, 40) for name in "ABC")
    assert len(read("time,symbol,exchange,bid,ask", *lines)) == 30


@pytest.mark.parametrize(
    "footer",
    ["Total,,5", ",Grand total:,5", '"SUM","","5"', "(2 rows affected)", "2 rows selected.", "END,2,"],
)
def test_a_row_of_totals_is_skipped_aloud(read, footer):
    with pytest.warns(UserWarning, match=r"totals skipped: 1 .*line 4"):
        ticks = read("time,price,size", "1706711400,10,2", "1706711401,10,3", footer)
    assert ticks["trade_sz"].tolist() == [2, 3]


def test_a_symbol_is_not_taken_for_a_total(read):
    lines = [f"{name},1706711400,1,2" for name in ("END", "SUM", "TOTAL", "Total", "#SUM")]
    with pytest.warns(UserWarning, match="almost alike"):
        assert len(read("symbol,time,bid,ask", *lines)) == 5
    with pytest.warns(UserWarning, match="totals skipped: 1"):
        assert len(read("symbol,time,bid,ask", *lines[:3], "Total,,3,6")) == 3


@pytest.mark.parametrize("cells", ["(1.50),(1.25)", "($1.50),-$1.25", '"(1,50)","(1,25)"'])
def test_negatives_as_accountants_write_them(read, cells):
    assert values(read("time,bid,ask", f"1706711400,{cells}"), *BEST[:2]) == [[-1.5, -1.25]]


@pytest.mark.parametrize("blank", ["-", ".", "#N/A N/A"])
def test_other_marks_for_an_empty_cell(read, blank):
    ticks = read("time,bid,ask,bid_size,ask_size", "1706711400,1,2,3,4", f"1706711401,{blank},2,{blank},4")
    np.testing.assert_array_equal(ticks[BEST], [[1, 2, 3, 4], [np.nan, 2, 0, 4]])


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: ["Tick data, exported 2024-03-01 10:00", *rows],
        lambda rows: ["2024-03-01", *rows],
        lambda rows: ["From,2024-03-01,To,2024-03-02", *rows],
        lambda rows: [*rows, "#end"],
        lambda rows: [f",{row}" for row in rows],
        lambda rows: [",0,1,2,3", *(f"{n},{row}" for n, row in enumerate(rows))],
    ],
)
def test_a_file_without_a_header_among_titles_and_margins(read, save):
    ticks = read(*save(["20240131 093000500,1.25,1.5,0"] * 3))
    assert values(ticks, "time", *BEST[:2]) == [[TIME, 1.25, 1.5]] * 3


@pytest.mark.parametrize(
    "header",
    [
        "NBB,NBO,NBB_size,NBO_size",
        "bid_price_usd,ask_price_usd,bid_size_btc,ask_size_btc",
        "quote.bid,quote.ask,quote.bid_size,quote.ask_size",
    ],
)
def test_more_names_of_the_book(read, header):
    assert values(read(f"time,{header}", "1706711400,10,11,1,2"), *BEST) == [[10, 11, 1, 2]]


def test_a_trade_that_leaves_the_quote_blank_keeps_the_book(read, tmp_path):
    ticks = read(
        "#RIC,Date-Time,Type,Price,Volume,Bid Price,Ask Price,Bid Size,Ask Size",
        "A.L,2024-01-31T14:30:00Z,Quote,,,10,11,1,2",
        "B.L,2024-01-31T14:30:01Z,Trade,21,7,,,,",
        "A.L,2024-01-31T14:30:02Z,Trade,11,5,,,,",
        "A.L,2024-01-31T14:30:03Z,Trade,11,6,,,0,0",
    )
    empty = [np.nan, np.nan, 0, 0]
    expected = [[10, 11, 1, 2, 0], [10, 11, 1, 2, 5], [*empty, 6], [*empty, 7]]
    np.testing.assert_array_equal(ticks[[*BEST, "trade_sz"]], expected)
    converted = mt.convert_ticks(tmp_path / "t.csv", tmp_path / "out")[:]
    np.testing.assert_array_equal(converted[[*BEST, "trade_sz"]], expected)


def test_an_order_beside_the_book_is_no_trade(read):
    assert "trade_sz" not in read("time,action,side,price,size,bid,ask", "1706711400,A,B,10,5,10,11")


def test_taq_trades_matched_with_quotes_keep_both(read):
    ticks = read(
        "DT,SYMBOL,EX,PRICE,SIZE,BID,OFR,BIDSIZ,OFRSIZ",
        "2024-01-31 09:30:00.5,ACME,N,11,50,10,11,1,2",
        "2024-01-31 09:30:00.5,ACME,P,12,60,9,12,3,4",
    )
    assert values(ticks, "time", *BEST, "trade_sz") == [[TIME, 10, 11, 1, 2, 50], [TIME, 9, 12, 3, 4, 60]]


def test_daily_taq_files(read):
    quotes = read(
        "Time|Exchange|Symbol|Bid_Price|Bid_Size|Offer_Price|Offer_Size|Quote_Condition",
        "093000500000000|N|ACME|10|1|12|9|R",
        "093000500000000|P|ACME|9|9|11|2|R",
        name="SPLITS_US_ALL_BBO_A_20240131",
    )
    assert values(quotes, "time", *BEST)[1] == [TIME, 10, 11, 1, 2]
    trades = read(
        "Time|Exchange|Symbol|Sale Condition|Trade Volume|Trade Price",
        "093000500000000|N|ACME|@ I|7|10.5",
        name="EQY_US_ALL_TRADE_20240131",
    )
    assert values(trades, "time", "trade_px", "trade_sz") == [[TIME, 10.5, 7]]


def test_databento_with_fewer_columns_is_still_scaled(read):
    ticks = read(f"ts_event,{','.join(BEST)}", f"{TIME.value},10250000000,{2**63 - 1},1,0")
    np.testing.assert_array_equal(ticks[BEST], [[10.25, np.nan, 1, 0]])

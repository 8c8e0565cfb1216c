"Symbols from names, placeholders for prices, encodings, and columns that are left out."

import io
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.data.schema import check_ticks
from ma_transformer.readers.tables import sources
from ma_transformer.readers.tables.symbols import symbol_in_name

T = "2024-01-31T10:00:00Z"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("path", "symbol"),
    [
        ("ETH_BTC-quotes.csv", "ETH_BTC"),
        ("BTC-USD_trades_2024-01-02.csv.gz", "BTC-USD"),
        ("BINANCE_BTCUSDT_20240102.parquet", "BINANCE_BTCUSDT"),
        ("BRK.B.csv", "BRK.B"),
        ("600000.SH_20240102.csv", "600000.SH"),
        ("ES_MAR24 ticks.csv", "ES_MAR24"),
        ("SPY_240315_C510.csv", "SPY_240315_C510"),
        ("AAPL_2024-01-02T093000Z_part-3.csv", "AAPL"),
        ("AAPL_train.csv", "AAPL"),
        ("AAPL_2.csv", "AAPL"),
        ("USDJPY-2013-01.csv", "USDJPY"),
        ("EURUSD_202401020000_202401030000.csv", "EURUSD"),
        ("EURUSD_Ticks_02.01.2024-03.01.2024.csv", "EURUSD"),
        ("x.zip/DAT_ASCII_EURUSD_T_202401.csv", "EURUSD"),
        ("btc_usd_2024-01-02.csv", "btc_usd"),
        ("btcusd20240102.csv", "btcusd"),
        ("2024-01-02_eth_quotes.csv", "eth"),
        ("F_quotes.csv", "F"),
        ("200625.csv", "200625"),
        ("MSFT/quotes/2024-01-02.csv", "MSFT"),
        ("symbol=A%2FB/part-0.parquet", "A/B"),
        ("data/part-00001-abc.snappy.parquet", ""),
        ("data/part-00001-abc_00003.c000.snappy.parquet", ""),
        ("day1_AAPL.csv", "AAPL"),
        ("part-0_msft.csv", "msft"),
    ],
)
def test_the_symbol_in_a_path(path, symbol):
    assert symbol_in_name(path) == symbol


@pytest.mark.parametrize(
    "none", ["1.7976931348623157e308", "-1.797e308", "3.4028235e38", 2**63 - 1, 2**31 - 1, -1]
)
def test_a_placeholder_is_no_price(read, none):
    with pytest.warns(UserWarning, match=r"placeholders for no price, read as empty: 2 .*line 2"):
        ticks = read("time,bid,ask,bid_size,ask_size,price,size", f"{T},10,{none},1,0,{none},0")
    np.testing.assert_array_equal(ticks[["ask_px_00", "ask_sz_00", "trade_px"]], [[np.nan, 0, np.nan]])


def test_a_negative_price_with_a_size_is_a_price_and_an_absurd_one_is_refused(read):
    header = "time,bid,ask,bid_size,ask_size,settle"
    ticks = read(header, f"{T},-1,0,1,1,1.797e308")
    np.testing.assert_array_equal(ticks[["bid_px_00", "ask_px_00", "settle"]], [[-1, 0, np.nan]])
    for cells in ("10,1.797e308,1,1", "10,11,1,1e30", "10,inf,1,0"):
        with pytest.raises(ValueError, match=r"line 2: ask.*not a finite number"):
            read(header, f"{T},{cells},0")
    for column in ("ask_px_00", "bid_sz_00"):
        with pytest.raises(ValueError, match=rf"{column} is infinite or beyond 1e.30 at row 0"):
            check_ticks(ticks.assign(**{column: 1.797e308}))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_text_reads_the_same_in_each_usual_encoding_however_late_it_shows(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1 << 16)
    text = "time;symbol;bid;ask\n" + "1706711401;A;1,5;2\n" * 5000 + "1706711402;Nestlé;1\xa0234,5 €;2000\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    for options in ({}, {"encoding": encoding}):
        last = mt.read_ticks(tmp_path, **options).iloc[-1]
        assert (last["symbol"], last["bid_px_00"]) == ("Nestlé", 1234.5)


@pytest.mark.parametrize("encoding", ["nope", "hex", "", 5])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(ValueError, match=r"^encoding must be"):
        mt.read_ticks("t.csv", encoding=encoding)


def test_none_leaves_a_column_out(read):
    lines = ["time,sym,bid,ask,bid_size,ask_size,bid2,ask2,price,size,side", f"{T},A,2,3,4,5,1,4,3,7,x"]
    omitted = dict.fromkeys(["symbol", "bid_sz", "bid_px_01", "ask_px_01", "trade_side"])
    ticks = read(*lines, columns=omitted, name="B.csv")
    assert ticks["symbol"][0] == "B" and "bid_px_01" not in ticks and "side" not in ticks
    np.testing.assert_array_equal(
        ticks[["bid_sz_00", "ask_sz_00", "trade_sz", "trade_side"]], [[np.nan, 5, 7, 0]]
    )
    assert "trade_sz" not in read(*lines, columns={"trade_px": None})


def test_date_says_so_when_the_rows_have_their_own(read):
    with pytest.warns(UserWarning, match="date= does not change: 1"):
        assert read("time,bid,ask", f"{T},1,2", date="2024-03-04")["time"][0] == pd.Timestamp(T)


def test_names_that_are_not_utf_8(tmp_path):
    (folder := tmp_path / os.fsdecode(b"b\xf6rse")).mkdir()
    (path := folder / os.fsdecode(b"caf\xe9.csv")).write_text(f"time,bid,ask\n{T},1,2\n")
    assert mt.read_ticks(path)["symbol"].tolist() == ["caf\\xe9"]
    assert mt.convert_ticks(path, folder / "out")[:]["bid_px_00"].tolist() == [1]
    assert "caf" in repr(mt.inspect_ticks(folder / "out"))
    path.write_text(f"time,bid,ask\n{T},1,2\n{T},1,x\n")
    with pytest.raises(ValueError, match=r"b\\xf6rse/caf\\xe9\.csv, line 3"):
        mt.read_ticks(path)


def test_models_and_forecasts_under_names_that_are_not_utf_8(tmp_path):
    stored, name = Path(__file__).parents[1] / "model" / "version_1", os.fsdecode(b"caf\xe9")
    model, ticks = (
        mt.load(stored.with_suffix(".safetensors")),
        pd.read_parquet(stored.with_suffix(".parquet")),
    )
    ticks = mt.read_ticks(ticks)
    model.save(tmp_path / f"{name}.safetensors")
    mt.load(tmp_path / f"{name}.safetensors").predict(ticks, out=tmp_path / f"{name}.parquet")
    assert len(pd.read_parquet(io.BytesIO((tmp_path / f"{name}.parquet").read_bytes()))) == len(ticks)


def test_two_names_for_one_symbol_warn_unless_only_dates_and_kinds_differ(read, tmp_path):
    read("time,bid,ask", "1706711400,1,2", name="ABC_usd_quotes_20240131.csv")
    read("time,price,size", "1706811400,1,2", name="ABC_usd_trades_20240201.csv")
    assert len(mt.read_ticks(tmp_path)) == 2
    read("time,price,size", "1706711400,7,2", name="ABC_eur_trades_20240131.csv")
    with pytest.warns(UserWarning, match="same symbol as one with another name .symbol= confirms"):
        mt.read_ticks(tmp_path)
    assert len(mt.read_ticks(tmp_path, symbol="ABC")) == 3


@pytest.mark.parametrize(
    "dates, are_expiries",
    [
        (("202403", "202406"), True),
        (("2024-03", "2024-06"), True),
        (("20240315", "20240621"), True),
        (("202402", "202403"), False),
        (("202401", "2024-03-21"), False),
        (("20240229", "20240322"), False),
    ],
)
def test_dates_in_names_that_cannot_be_those_of_the_rows_warn(read, tmp_path, dates, are_expiries):
    for date, day in zip(dates, ("2024-02-28", "2024-03-21"), strict=True):
        read("time,bid,ask", f"{day}T15:00:00Z,1,2", name=f"ES_{date}.csv")
    with warnings.catch_warnings(record=True, action="always") as said:
        assert mt.read_ticks(tmp_path)["symbol"].tolist() == ["ES", "ES"]
    assert any("as expiries are (symbol= confirms" in str(each.message) for each in said) == are_expiries
    with warnings.catch_warnings(action="error"):
        assert len(mt.read_ticks(tmp_path, symbol="ES")) == 2


@pytest.mark.parametrize("none", [999999.99, 199999.99, 214748.3647, 1e9, 0.0001, 5e-324, -7])
def test_a_far_price_without_a_size_is_a_placeholder(read, none):
    rows = [f"{T},10,{none},1,0", f"{T},{none},11,0,1", f"{T},10,12,1,0", f"{T},10,999,1,1"]
    with pytest.warns(UserWarning, match=r"placeholders for no price, read as empty: 2 "):
        ticks = read("time,bid,ask,bid_size,ask_size", *rows)
    np.testing.assert_array_equal(
        ticks[["bid_px_00", "ask_px_00"]], [[10, np.nan], [np.nan, 11], [10, 12], [10, 999]]
    )


@pytest.mark.parametrize("none", [2**31 - 1, 2**32 - 1, 2**63 - 1])
def test_a_placeholder_is_no_size(read, none):
    with pytest.warns(UserWarning, match="placeholders for no size"):
        ticks = read("time,bid,ask,bid_size,ask_size", f"{T},10,{none},{none},{none}")
    np.testing.assert_array_equal(ticks[["bid_px_00", "ask_px_00", "bid_sz_00"]], [[10, np.nan, np.nan]])


@pytest.mark.parametrize("column", ["strike", "Expiry", "permno", "instrument_token", "Exchange", "which"])
def test_two_instruments_in_one_table_warn_until_a_column_names_them(read, column):
    names = ["A", "B"] if column in ("Expiry", "Exchange") else [450, 455]
    step = 50 if column == "which" else 0.01  # an unknown name is found out by the prices alone
    rows = [f"{1706711400 + n},{names[n % 2]},{10 + n % 2 * step},{10.1 + n % 2 * step}" for n in range(30)]
    with pytest.warns(UserWarning, match="its own name in the column symbol"):
        read(f"time,{column},bid,ask", *rows)
    assert read("time,symbol,bid,ask", *rows).groupby("symbol", observed=True).size().tolist() == [15, 15]


def test_the_large_steps_of_one_instrument_are_no_second_one(read):
    bids = 1000 + 5 * np.random.default_rng(0).normal(size=200).cumsum()
    assert len(read("time,bid,ask", *(f"{1706711400 + n},{b},{b + 0.01}" for n, b in enumerate(bids)))) == 200


@pytest.mark.parametrize(
    "name", ["Time (UTC+8)", "Time (GMT-5)", "time_hkt", "Time (CT)", "Time Asia/Manila"]
)
def test_a_zone_in_a_header_is_not_passed_over(read, name):
    with pytest.warns(UserWarning, match="taken as UTC .tz="):
        read(f"{name},bid,ask", "2024-01-31 18:00:00,1,2")
    assert read(f"{name},bid,ask", "2024-01-31 18:00:00,1,2", tz="+08:00")["time"][0] == pd.Timestamp(T)


def test_two_dates_in_a_name_warn_until_one_is_given(read):
    lines, name = ["time,bid,ask", "10:00:00,1,2"], "ZZ_20240315_2024-01-31.csv"
    with pytest.warns(UserWarning, match="first of the dates"):
        read(*lines, name=name)
    assert read(*lines, name=name, date="2024-01-31")["time"][0] == pd.Timestamp(T)


@pytest.mark.parametrize("name", ["side", "aggressor", "taker_side", "trade_direction"])
def test_sides_of_0_and_1_warn(read, name):
    with pytest.warns(UserWarning, match="side is 0, read as unknown: 1"):
        read(f"time,price,size,{name}", f"{T},10,1,0", f"{T},10,1,1")
    assert read("time,price,size,is_buyer_maker", f"{T},10,1,0")["trade_side"].tolist() == [1]


def test_a_running_volume_warns_and_its_differences_do_not():
    sizes = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    trades = pd.DataFrame({"time": 1706711401, "last": 10, "volume": np.cumsum(sizes)})
    with pytest.warns(UserWarning, match="volume only grows.*its differences"):
        mt.read_ticks(trades)
    trades["volume"] = np.diff(trades["volume"], prepend=0)
    assert mt.read_ticks(trades)["trade_sz"].tolist() == sizes


def test_bytes_that_the_encoding_lacks_keep_two_symbols_apart(tmp_path):
    (tmp_path / "t.csv").write_bytes(f"time,symbol,bid,ask\n{T},Ťa,1,2\n{T},ťa,5,6\n".encode("cp1250"))
    assert mt.read_ticks(tmp_path)["symbol"].tolist() == ["\\x8da", "\\x9da"]

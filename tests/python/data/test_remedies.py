"Whatever a message advises is done here, to the input that raised it."

import datetime
import gzip
import io
import json
import os
import resource
import shutil
import subprocess
import tarfile
import warnings
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.cli import app
from ma_transformer.cli.common import plain_messages
from ma_transformer.data import FI2010, UEA
from ma_transformer.data.schema import check_ticks
from ma_transformer.data.simulate import simulate_chunks
from ma_transformer.readers.tables import sources

FAULTS, FIXTURES = Path(__file__).parent / "faults", Path(__file__).parent / "fixtures"
T, DAY = "2024-01-31T10:00:00Z", {"date": "2024-01-31"}
CLEAN = f"time,bid,ask\n{T},10,11\n".encode()
pytestmark = pytest.mark.filterwarnings("error")


def is_right(ticks):
    price = ticks["bid_px_00"].fillna(ticks.get("trade_px", 0))
    return (ticks["time"][0], price[0]) == (pd.Timestamp(T), 10)


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("time,bid,ask\n10:00:00,10,11", "date=", DAY),
        ("day,time,bid,ask\n0,10:00:00,10,11", "pass it as date=", DAY),
        ("time,bid,ask\n36000,10,11", 'unit="s"', {"unit": "s", **DAY}),
        ("time,bid,ask\n36000000,10,11", '"ms"', {"unit": "ms", **DAY}),
        ("time,bid,ask\n36000000000,10,11", '"us"', {"unit": "us", **DAY}),
        ("time,bid,ask\n36000000000000,10,11", '"ns"', {"unit": "ns", **DAY}),
        ("time,bid,ask\n100000,10,11", '"hhmmss"', {"unit": "hhmmss", **DAY}),
        ("time,bid,ask\n45322.41666666667,10,11", '"days"', {"unit": "days"}),
        ("time,bid,ask\n2024-01-31 04:00:00 CST,10,11", 'tz="America/Chicago"', {"tz": "America/Chicago"}),
        (f"time\tbid\task\n{T}\t10,000\t11,000", 'decimal=","', {"decimal": ","}),
        (f"time\tbid\task\n{T}\t10\t11,000", 'decimal="."', {"decimal": "."}),
        (f"{T},10,11", '"time": 0, "bid_px_00": 1', {"columns": {"time": 0, "bid_px_00": 1, "ask_px_00": 2}}),
        (f"wann,bid,ask\n{T},10,11", '{"time": "..."}', {"columns": {"time": "wann"}}),
        (f"time_a,time_b,bid,ask\n{T},{T},10,11", '{"time": "time_a"}', {"columns": {"time": "time_a"}}),
        (f"time,sym,ticker,bid,ask\n{T},A,B,10,11", '{"symbol": "sym"}', {"columns": {"symbol": "sym"}}),
        (f"time,bid,brief\n{T},10,11", '{"ask_px_00": "..."}', {"columns": {"ask_px_00": "brief"}}),
        (f"time,kurs,qty\n{T},10,11", '"trade_px": "..."', {"columns": {"trade_px": "kurs"}}),
        (
            f"time,order_id,side,price,qty\n{T},7,b,10,1",
            '{"trade_px": "price"}',
            {"columns": {"trade_px": "price"}},
        ),
        (f"time,price,size,side\n{T},10,1,2", '{"trade_side": None}', {"columns": {"trade_side": None}}),
        (f"time,price,size,side\n{T},10,1,2", "map it to 1 and -1", f"time,price,size,side\n{T},10,1,-1"),
        (
            f"time,bid,ask\nA,{T},10,11\nA,{T},10,11",
            "add its name",
            f"sym,time,bid,ask\nA,{T},10,11\nA,{T},10,11",
        ),
        (
            "time,bid,ask\n24-01-31 10:00:00,10,11\n24-01-30 10:00:00,9,11",
            "four digits",
            "time,bid,ask\n2024-01-31 10:00:00,10,11",
        ),
        (
            f"time,type,price,size\n{T},QUOTE BID,10,2\n{T},QUOTE ASK,11,2",
            "columns of their own",
            f"time,bid,ask\n{T},10,11",
        ),
        (
            f"time,side,update_type,price,qty\n{T},b,snap,10,1",
            "Tardis's columns",
            f"exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount\nx,A,{T},{T},true,b,10,1",
        ),
    ],
)
def test_an_option_or_an_edit_settles_a_refusal(read, text, message, remedy):
    with pytest.raises(ValueError) as caught:
        read(text)
    assert message in str(caught.value)
    assert is_right(read(remedy) if isinstance(remedy, str) else read(text, **remedy))


@pytest.mark.parametrize(
    ("text", "options", "message", "remedy", "column", "value"),
    [
        (f"time,buy,sell\n{T},11,10", {}, "swap", {"bid_px": "sell", "ask_px": "buy"}, "bid_px_00", 10),
        (
            f"time,bid,ask,bid_n,ask_n\n{T},1,2,3,4",
            {},
            "'bid_n'",
            {"bid_sz": "bid_n", "ask_sz": "ask_n"},
            "ask_sz_00",
            4,
        ),
        (
            f"time,market,bid,ask\n{T},spot,1,2",
            {"symbol": "A"},
            '"symbol": None',
            {"symbol": None},
            "symbol",
            "A",
        ),
        (
            "time_n,s,bid,ask\n7,36000,1,2",
            {"unit": "s", **DAY},
            "'time_n'",
            {"time": "s"},
            "time",
            pd.Timestamp(T),
        ),
    ],
)
def test_columns_settles_a_warning(read, text, options, message, remedy, column, value):
    with pytest.warns(UserWarning, match=message):
        read(text, **options)
    assert read(text, **options, columns=remedy)[column][0] == value


@pytest.mark.parametrize(("dayfirst", "month"), [(True, 2), (False, 1)])
def test_dayfirst(read, dayfirst, month):
    with pytest.raises(ValueError, match=f"dayfirst={dayfirst}"):
        read("time,bid,ask", "01/02/2024 10:00,1,2")
    assert read("time,bid,ask", "01/02/2024 10:00,1,2", dayfirst=dayfirst)["time"][0].month == month


@pytest.mark.parametrize(
    ("header", "day", "options"), [("", "", DAY), ("TradingDay,", "20240131,", {})], ids=["option", "column"]
)
def test_a_clock_that_steps_back_needs_dates_or_sorting(read, header, day, options):
    night, morning = "21:00:00,1,2", "09:00:00,3,4"
    with pytest.raises(ValueError, match=r'line 3.*steps back.*named "date", or sort'):
        read(f"{header}time,bid,ask", day + night, day + morning, **options)
    dated = read(f"date,{header}time,bid,ask", f"2024-01-30,{day}{night}", f"2024-01-31,{day}{morning}")
    assert dated["bid_px_00"].tolist() == [1, 3]
    assert read(f"{header}time,bid,ask", day + morning, day + night, **options)["bid_px_00"].tolist() == [
        3,
        1,
    ]


def test_a_counter_of_several_days_needs_dates(read):
    with pytest.raises(ValueError, match=r"line 3.*put dates in that column"):
        read("day,time,bid,ask", "0,10:00:00,10,11", "1,10:00:00,10,11", **DAY)
    assert is_right(read("day,time,bid,ask", "2024-01-31,10:00:00,10,11", "2024-02-01,10:00:00,10,11"))


def test_encoding(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(f"时间,bid,ask\n{T},10,11\n".encode("gbk"))
    for options in ({}, {"encoding": "utf-8"}):
        with pytest.raises(ValueError, match=r"t\.csv.*encoding="):
            mt.read_ticks(path, **options)
    assert is_right(mt.read_ticks(path, encoding="gbk", columns={"time": "时间"}))


@pytest.mark.parametrize(
    ("save", "call"),
    [
        ({"orient": "records", "lines": True}, "pd.read_json(path, lines=True)"),
        ({"orient": "records"}, "pd.read_json(path)"),
        ({"orient": "records", "indent": 2}, "pd.read_json(path)"),
        ({}, "pd.read_json(path)"),
    ],
)
@pytest.mark.parametrize("rows", [1, 2])
def test_json(save, call, rows, tmp_path):
    pd.DataFrame({"ts": [T] * rows, "bid": 10, "ask": 11}).to_json(path := tmp_path / "t.data", **save)
    with pytest.raises(ValueError) as caught:
        mt.read_ticks(path)
    assert str(caught.value).endswith(call)
    assert is_right(mt.read_ticks(pd.read_json(path, lines="lines" in call)))


def test_json_after_a_stamp_and_binary_prices_are_decoded_by_the_user():
    with pytest.raises(ValueError, match="parse it, and pass the DataFrame"):
        mt.read_ticks(path := FAULTS / "stamp_then_json.txt")
    books = [(int(line[:19]), json.loads(line[20:])["data"]) for line in path.read_text().splitlines()]
    rows = [
        {"time": time, "bid": book["bids"][0]["px"], "ask": book["asks"][0]["px"]} for time, book in books
    ]
    assert mt.read_ticks(pd.DataFrame(rows))["bid_px_00"].tolist() == [70, 71, 72]
    with pytest.raises(ValueError, match="decode them, and pass the DataFrame"):
        mt.read_ticks(path := FAULTS / "binary_prices.parquet")
    frame = pd.read_parquet(path).map(lambda v: int.from_bytes(v, "little") / 1e9 if type(v) is bytes else v)
    assert mt.read_ticks(frame)["bid_px_00"].tolist() == [1.25, 1.26]


def test_two_files_that_may_be_two_instruments(tmp_path):
    for name, bid in (("btc", 1), ("eth", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "quotes.csv").write_text(f"time,bid,ask\n1706711400,{bid},3\n1706711402,{bid},3\n")
    with pytest.raises(ValueError, match=r"btc.*eth.*pass symbol=.*list of tables"):
        mt.read_ticks(tmp_path)
    with pytest.warns(UserWarning, match="overlap"):
        assert mt.read_ticks(tmp_path, symbol="X")["bid_px_00"].tolist() == [1, 2, 1, 2]
    tables = [mt.read_ticks(tmp_path / name, symbol=name) for name in ("btc", "eth")]
    assert mt.read_ticks(tables)["bid_px_00"].tolist() == [1, 1, 2, 2]


def zipped(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def test_archives_are_unpacked_first(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_bytes(CLEAN)
    with tarfile.open(tmp_path / "t.tar", "w") as archive:
        archive.add(tmp_path / "t.csv", "t.csv")
    (tmp_path / "t.zip").write_bytes(zipped("inner.zip", zipped("t.csv", CLEAN)))
    (tmp_path / "t.gz").write_bytes(gzip.compress(CLEAN + b"\n" * 30_000))
    monkeypatch.setattr(sources, "MAX_EXPANSION", 2)
    monkeypatch.setattr(sources, "_ALWAYS_ALLOWED", 20_000)
    for name, unpack in {
        "t.tar": lambda path: subprocess.check_output(["tar", "xOf", path]),
        "t.zip": lambda path: zipfile.Path(path, "inner.zip").read_bytes(),
        "t.gz": lambda path: gzip.decompress(path.read_bytes()),
    }.items():
        with pytest.raises(ValueError, match="unpack it"):
            mt.read_ticks(tmp_path / name)
        (tmp_path / "unpacked").write_bytes(unpack(tmp_path / name))
        assert is_right(mt.read_ticks(tmp_path / "unpacked"))


def test_a_workbook(tmp_path):
    frame = pd.DataFrame({"time": [datetime.datetime(2024, 1, 31, 10)], "bid": 10, "ask": 11})
    frame.to_excel(path := tmp_path / "t.xlsx", index=False)
    with pytest.raises(ValueError, match=r"save it as CSV.*pd\.read_excel"):
        mt.read_ticks(path)
    pd.read_excel(path).to_csv(tmp_path / "t.csv")
    assert is_right(mt.read_ticks(pd.read_excel(path))) and is_right(mt.read_ticks(tmp_path / "t.csv"))


def test_a_pipe(tmp_path):
    out, into = os.pipe()
    with open(into, "wb") as pipe:
        pipe.write(CLEAN)
    with pytest.raises(ValueError, match="save its content to a file"):
        mt.read_ticks(f"/dev/fd/{out}")
    with open(out, "rb") as pipe:
        (tmp_path / "t").write_bytes(pipe.read())
    assert is_right(mt.read_ticks(tmp_path / "t"))


def test_files_for_other_classes(tmp_path):
    with pytest.raises(ValueError, match=r"data\.FI2010"):
        mt.read_ticks(FIXTURES / "fi2010")
    assert len(FI2010(FIXTURES / "fi2010", window=1)) > 0
    (tmp_path / "Toy").mkdir()
    (tmp_path / "Toy" / "Toy_TRAIN.ts").write_text("@classLabel true a\n@data\n1,2,3:a\n")
    with pytest.raises(ValueError, match=r"data\.UEA"):
        mt.read_ticks(tmp_path)
    assert len(UEA(tmp_path, "Toy")) == 1


def test_dbn_without_columns_or_format():
    for options in ({"format": "taq"}, {"columns": {"time": "ts_recv"}}):
        with pytest.raises(ValueError, match="leave out columns= and format="):
            mt.read_ticks(FIXTURES / "databento-mbp-1.v3.dbn", **options)
    assert len(mt.read_ticks(FIXTURES / "databento-mbp-1.v3.dbn")) == 3


def test_lobster_needs_its_two_files_side_by_side(tmp_path):
    shutil.copy(next(FIXTURES.glob("*_message_1.csv")), tmp_path)
    with pytest.raises(FileNotFoundError, match="side by side"):
        mt.read_ticks(tmp_path)
    shutil.copy(next(FIXTURES.glob("*_orderbook_1.csv")), tmp_path)
    assert len(mt.read_ticks(tmp_path)) == 3


def test_lean_bars_point_to_the_ticks(tmp_path):
    for resolution, row in (("minute", "1,2,1,2,0,1,2,1,2,0"), ("tick", "10,11")):
        (folder := tmp_path / "forex/oanda" / resolution / "zz").mkdir(parents=True)
        (folder / f"20240131_zz_{resolution}_quote.csv").write_text(f"36000000,{row}\n")
    with pytest.raises(ValueError, match="use the folder named tick"):
        mt.read_ticks(tmp_path)
    assert is_right(mt.read_ticks(tmp_path / "forex/oanda/tick"))


def edit_pieces(change):
    def edit(folder):
        manifest = json.loads((folder / "_ticks.json").read_text())
        change(manifest["pieces"])
        (folder / "_ticks.json").write_text(json.dumps(manifest))

    return edit


@pytest.mark.parametrize(
    "damage",
    [
        *(edit_pieces(lambda pieces, n=n: pieces[0].__setitem__(n, pieces[0][n] - 1)) for n in range(6)),
        edit_pieces(lambda pieces: pieces.pop()),
        edit_pieces(lambda pieces: pieces.append(pieces[0])),
        lambda folder: (folder / "_ticks.json").write_text("{"),
        lambda folder: next(folder.rglob("*.parquet")).unlink(),
        lambda folder: next(folder.rglob("*.parquet")).write_text("PAR1"),
    ],
)
def test_a_damaged_folder_is_converted_again(damage, tmp_path):
    mt.simulate_ticks(60, symbols=2, levels=1).to_parquet(source := tmp_path / "t.parquet")
    damage(mt.convert_ticks(source, tmp_path / "out").path)
    with pytest.raises(
        (ValueError, FileNotFoundError), match=r"(damaged|missing).*again, with overwrite=True"
    ):
        mt.open_ticks(tmp_path / "out")
    assert len(mt.convert_ticks(source, tmp_path / "out", overwrite=True)[:]) == 60


def test_days_joined_by_concat():
    day = mt.simulate_ticks(50, levels=1)
    both = pd.concat([day, day.assign(time=day["time"] + pd.Timedelta("1D"))])
    with pytest.warns(UserWarning, match=r'gap of 0 days 23:59.* row 50 \(2024.*drop\(columns="session"\)'):
        mt.split(both)
    mended = check_ticks(mt.read_ticks(both.drop(columns="session")))
    assert mended["session"].tolist() == [0] * 50 + [1] * 50
    pd.testing.assert_frame_equal(mended[day.columns][:50], day)
    assert set(check_ticks(mt.read_ticks(both.drop(columns="session"), session_gap="2D"))["session"]) == {0}


def test_sessions_that_start_again_and_times_that_go_back():
    days = mt.simulate_ticks(40, levels=1, sessions=2)
    both = pd.concat([days, days.assign(time=days["time"] + pd.Timedelta("7D"))])
    with pytest.raises(ValueError, match=r'drop\(columns="session"\).*starts again'):
        check_ticks(both)
    assert check_ticks(mt.read_ticks(both.drop(columns="session")))["session"].nunique() == 4


@pytest.mark.parametrize(
    "spoil",
    [
        lambda ticks: ticks[::-1],
        lambda ticks: ticks.astype({"time": str}),
        lambda ticks: ticks.astype({"bid_px_00": str}),
        lambda ticks: ticks.drop(columns="session"),
    ],
)
def test_read_ticks_mends_what_a_check_refuses(spoil):
    ticks = mt.simulate_ticks(40, levels=1)
    with pytest.raises((ValueError, TypeError), match=r"mt\.read_ticks"):
        check_ticks(spoil(ticks))
    with warnings.catch_warnings(action="ignore"):
        assert check_ticks(mt.read_ticks(spoil(ticks)))["bid_px_00"].equals(ticks["bid_px_00"])


def test_a_slow_clock_makes_no_gap_and_a_fast_one_is_refused():
    ticks = mt.simulate_ticks(40, levels=1)
    ticks["time"] += pd.to_timedelta(range(0, 400, 10), "min")
    with pytest.raises(ValueError, match="use a longer one, or events="):
        mt.resample(ticks, time="1ns")
    assert len(check_ticks(mt.resample(ticks, time="2h"))) in (4, 5)
    assert len(check_ticks(mt.resample(ticks, events=10))) == 4


def test_too_many_simulated_ticks(tmp_path):
    with pytest.raises(ValueError, match=r"^n: .*GiB.*simulate_chunks\(n\) to convert_ticks"):
        mt.simulate_ticks(10**12)
    assert len(mt.convert_ticks([next(simulate_chunks(10**12, levels=1))], tmp_path / "out")) > 0


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ticks, limits = mt.simulate_ticks(1000), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=str(tmp_path)):
            mt.inspect_ticks(ticks)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_command_line_advises_options_that_it_has(tmp_path, capsys):
    (path := tmp_path / "t.csv").write_bytes(f"时间,price,size,side\n{T},10,1,2\n".encode("gbk"))
    command = ["inspect", str(path), "--encoding", "gbk", "--columns"]
    with pytest.raises(SystemExit), plain_messages():
        CliRunner().invoke(app, [*command, "time=时间"], catch_exceptions=False)
    assert capsys.readouterr().err.endswith("--columns trade_side=None\n")
    assert CliRunner().invoke(app, [*command, "time=时间,trade_side=None"]).exit_code == 0


def test_a_locked_archive(tmp_path):
    if not shutil.which("zip"):
        pytest.skip("no zip program to lock an archive with")
    (tmp_path / "t.csv").write_bytes(CLEAN)
    subprocess.run(["zip", "-qmP", "word", "t.zip", "t.csv"], cwd=tmp_path, check=True)
    with pytest.raises(ValueError, match="password; unpack it first"):
        mt.read_ticks(tmp_path / "t.zip")
    with zipfile.ZipFile(tmp_path / "t.zip") as archive:
        assert is_right(mt.read_ticks(archive.extract("t.csv", tmp_path, b"word")))


def test_lobster_with_marks_between_thousands_or_with_its_two_files_joined(tmp_path):
    paths = [Path(shutil.copy(path, tmp_path)) for path in sorted(FIXTURES.glob("ACME_2024*_1.csv"))]
    ticks, (messages, book) = mt.read_ticks(tmp_path), (pd.read_csv(path, header=None) for path in paths)
    messages.columns = ["time", "type", "order_id", "size", "price", "direction"]
    book.columns = ["ask_price_1", "ask_size_1", "bid_price_1", "bid_size_1"]
    with pytest.warns(UserWarning, match="pass the two"):
        mt.read_ticks(messages.join(book), **DAY)
    assert mt.read_ticks(paths).equals(ticks)
    messages.to_csv(paths[0], sep=";", decimal=",", header=False, index=False)
    book.map(lambda n: f"{n:,}".replace(",", ".")).to_csv(paths[1], sep=";", header=False, index=False)
    with pytest.raises(ValueError, match='pass decimal=","'):
        mt.read_ticks(tmp_path)
    assert mt.read_ticks(tmp_path, decimal=",").equals(ticks)

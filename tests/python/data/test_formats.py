"Every fixture tells the same made-up story of three ticks, in one vendor's words."

import bz2
import gzip
import lzma
import random
import re
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ma_transformer as mt
from ma_transformer.data.schema import check_ticks
from ma_transformer.readers.feeds import FORMATS, find_feeds
from ma_transformer.readers.tables import sources
from ma_transformer.readers.tables.reading import Reading

FIXTURES = Path(__file__).parent / "fixtures"
MESSAGES = "ACME_2024-01-31_34200000_57600000_message_1.csv"
BOOK = MESSAGES.replace("message", "orderbook")
STORY = pd.DataFrame(
    {
        "time": pd.Timestamp("2024-01-31 14:30Z") + pd.to_timedelta([125, 250, 1000], "ms").as_unit("ns"),
        "bid_px_00": [50.01, 50.02, 50.02],
        "ask_px_00": 50.03,
        "bid_sz_00": [300.0, 200.0, 200.0],
        "ask_sz_00": [100.0, 100.0, 40.0],
        "trade_px": [np.nan, np.nan, 50.03],
        "trade_sz": [0.0, 0.0, 60.0],
        "trade_side": np.int8([0, 0, 1]),
    }
)
QUOTES = STORY.iloc[:, :5]
NO_SIZES = {"bid_sz_00": np.nan, "ask_sz_00": np.nan}
TRADE = (
    STORY[2:].assign(bid_px_00=np.nan, ask_px_00=np.nan, bid_sz_00=0.0, ask_sz_00=0.0).reset_index(drop=True)
)
CASES = {
    MESSAGES: ("lobster", STORY),
    BOOK: ("lobster", STORY),
    "databento-mbp-1.csv": ("databento", STORY),
    "databento-mbo.csv": ("databento", STORY),
    **{f"databento-mbp-1.v{version}.dbn": ("databento", STORY) for version in (1, 2, 3)},
    "tardis-quotes.csv": ("tardis", QUOTES),
    "tardis-snapshots.csv": (
        "tardis",
        QUOTES.assign(bid_px_01=[np.nan, 50.01, 50.01], bid_sz_01=[0.0, 300, 300]),
    ),
    "tardis-increments.csv": ("tardis", QUOTES.assign(bid_px_01=np.nan, bid_sz_09=0.0)),
    "tardis-trades.csv": ("tardis", TRADE),
    "ACME-bookTicker-2024-01-31.csv": ("binance", QUOTES),
    "ACME-aggTrades-2024-01-31.csv": ("binance", TRADE),
    "ACME-trades-2024-01-31.csv": ("binance", TRADE),
    "20240131_acme_Quote_Tick.csv": ("lean", QUOTES),
    "20240131_acme_Trade_Tick.csv": ("lean", TRADE.assign(trade_side=np.int8(0))),
    "fxcm/20240131_acme_tick_quote.csv": ("lean", QUOTES.assign(**NO_SIZES)),
    "DAT_ASCII_ACME_T_202401.csv": ("histdata", QUOTES.assign(**NO_SIZES)),
    "truefx.csv": ("truefx", QUOTES.assign(**NO_SIZES)),
    "ACME_dukascopy.csv": ("dukascopy", QUOTES),
    "ACME_metatrader.csv": ("metatrader", STORY.assign(**NO_SIZES)),
    "taq.csv": ("taq", QUOTES),
    "own.csv": ("table", QUOTES.assign(price=[50.02, 50.025, 50.025])),
}
TEXTS = [name for name in CASES if name.endswith(".csv")]
HEADED = [name for name in TEXTS if not re.search(r"\d\d\d", (FIXTURES / name).read_text().split("\n")[0])]
pytestmark = pytest.mark.filterwarnings("error")


def assert_story(ticks, name):
    expected, ticks = CASES[name][1], ticks.rename(columns={"PRICE": "price"})
    pd.testing.assert_frame_equal(ticks[list(expected)], expected, check_exact=True)
    assert set(ticks["symbol"]) == {"ACM/EUR" if name == "truefx.csv" else "ACME"}
    assert set(ticks["session"]) == {0}


def copy_of(name, folder, content):
    "The fixture under its own name with other content, beside the other half of a LOBSTER pair."
    for partner in {MESSAGES, BOOK} - {name} if name in (MESSAGES, BOOK) else ():
        shutil.copy(FIXTURES / partner, folder)
    path = folder / Path(name).name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_every_format_has_a_fixture():
    assert {format for format, _ in CASES.values()} == set(FORMATS)


@pytest.mark.parametrize("name", CASES)
def test_a_format_is_detected_and_read_exactly(name):
    (feed,) = find_feeds(FIXTURES / name, Reading())
    assert feed.format.name == CASES[name][0]
    ticks = mt.read_ticks(FIXTURES / name)
    assert_story(ticks, name)
    pd.testing.assert_frame_equal(check_ticks(ticks), ticks)
    pd.testing.assert_frame_equal(mt.read_ticks(FIXTURES / name, format=feed.format.name), ticks)


@pytest.mark.parametrize("name", CASES)
def test_the_size_of_a_block_changes_nothing(name, monkeypatch):
    whole = mt.read_ticks(FIXTURES / name)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 7)
    in_pieces = mt.read_ticks(FIXTURES / name)
    pd.testing.assert_frame_equal(in_pieces, whole)
    assert in_pieces.attrs == whole.attrs


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, "zstd", "zip"])
@pytest.mark.parametrize("name", [BOOK, "databento-mbp-1.v3.dbn", "own.csv"])
def test_packing_is_told_from_the_content_and_truncation_is_refused(name, pack, tmp_path):
    content = (FIXTURES / name).read_bytes()
    if pack == "zip":
        with zipfile.ZipFile(path := tmp_path / "archive", "w", zipfile.ZIP_DEFLATED) as archive:
            for member in {name, MESSAGES if name == BOOK else name}:
                archive.write(FIXTURES / member, f"ticks/{member}")
                archive.writestr(f"__MACOSX/ticks/._{member}", b"\0\5")
    else:
        packed = pa.compress(content, "zstd", asbytes=True) if pack == "zstd" else pack(content)
        path = copy_of(name, tmp_path, packed)
    assert_story(mt.read_ticks(path), name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{path.name} is truncated"):
        mt.read_ticks(path)


@pytest.mark.parametrize("name", HEADED)
def test_parquet_feather_and_dataframes_read_like_the_text(name, tmp_path):
    frame = pd.read_csv(FIXTURES / name, sep=None, engine="python")
    frame.to_parquet(tmp_path / "ACME.parquet")
    frame.to_feather(tmp_path / "ACME.feather")
    for source in (
        tmp_path / "ACME.parquet",
        tmp_path / "ACME.feather",
        frame,
        frame.set_index(frame.columns[0]),
    ):
        assert_story(mt.read_ticks(source, symbol="ACME"), name)


def decimal_comma(cell):
    return cell.replace(".", ",") if re.fullmatch(r"\d+\.\d+", cell) else cell


def lines(rows, separator=",", change=str, end="\n"):
    return "".join(separator.join(map(change, row)) + end for row in rows)


SAVED = {
    "crlf": lambda rows: lines(rows, end="\r\n"),
    "cr": lambda rows: lines(rows, end="\r"),
    "no final line end": lambda rows: lines(rows)[:-1],
    "byte-order mark": lambda rows: lines(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: lines(rows, "\t", end="\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda rows: lines(rows).encode("utf-16-be"),
    "decimal commas": lambda rows: lines(rows, ";", decimal_comma),
    "pipes": lambda rows: lines(rows, "|"),
    "capitals": lambda rows: lines(rows, change=str.upper),
    "spaces": lambda rows: lines(rows, " , "),
    "quoted": lambda rows: lines(rows, change='"{}"'.format),
    "quoted and spaced": lambda rows: lines(rows, ", ", change='"{}"'.format),
    "title": lambda rows: ("Kurse für Januar\nExported,2024-02-01\n\n" + lines(rows)).encode("cp1252"),
    "blank rows": lambda rows: lines(rows, end="\n\n") + "  \n" + "," * (len(rows[0]) - 1) + "\n",
    "empty last column": lambda rows: lines(rows, end=",\n"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(how, tmp_path):
    for name in TEXTS:
        rows = [re.split("[,\t]", line) for line in (FIXTURES / name).read_text().splitlines()]
        assert_story(mt.read_ticks(copy_of(name, tmp_path, SAVED[how](rows))), name)


@pytest.mark.parametrize(
    "name", [name for name in TEXTS if CASES[name][1] is not TRADE and "Trade" not in name]
)
def test_text_for_a_price_and_a_cut_line_name_the_file_and_line(name, tmp_path):
    *above, last = (FIXTURES / name).read_text().splitlines()
    place = re.escape(f"{Path(name).name}, line {len(above) + 2}: ")
    wrong = re.sub(r"50\.03\d*|50030+", "oops", last)
    with pytest.raises(ValueError, match=place + ".* is 'oops', which is not a number"):
        mt.read_ticks(copy_of(name, tmp_path, "\n".join([*above, "", wrong])))
    with pytest.raises(ValueError, match=place + ".*truncated"):
        mt.read_ticks(copy_of(name, tmp_path, "\n".join([*above, "", last[: len(last) // 2]])))


@pytest.mark.parametrize(
    "names",
    [("tardis-quotes.csv", "tardis-trades.csv"), ("ACME-bookTicker-*", "ACME-aggTrades-*"), ("2024*",)],
)
def test_trades_take_the_book_of_the_quotes_read_with_them(names):
    ticks = mt.read_ticks([FIXTURES / name for name in names])
    assert len(ticks) == (3 if names == ("2024*",) else 4)  # Lean's rows with one stamp fold
    assert ticks.iloc[-1][["bid_px_00", "ask_sz_00", "trade_px", "trade_sz"]].tolist() == [
        50.02,
        40,
        50.03,
        60,
    ]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, span = rng.randrange(len(content) + 1), rng.choice([0, 1, 1, 4, 30, 10_000])
        junk = [
            b"",
            b"\n",
            b",",
            b'"',
            b"-",
            b"e99",
            b"9" * 25,
            b"\xff",
            b"\0",
            b"nan",
            b"inf",
            b" ",
            b"0",
            b".",
        ]
        content[at : at + span] = rng.choice([*junk, rng.randbytes(min(span, 8)), content[:at][-40:]])
    return bytes(content)


def fuzz(name, content, folder, rounds, seed=0):
    rng = random.Random(f"{name}{seed}")
    for _ in range(rounds):
        path = copy_of(name, folder, damaged(content, rng))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            try:
                ticks = mt.read_ticks(path)
            except (ValueError, FileNotFoundError) as error:
                assert type(error) in (ValueError, FileNotFoundError) and str(folder) in str(error)
                continue
        check_ticks(ticks)


@pytest.mark.parametrize("name", CASES)
def test_damage_gives_a_valid_table_or_an_error_that_names_the_file(name, tmp_path):
    fuzz(name, (FIXTURES / name).read_bytes(), tmp_path, rounds=30)


@pytest.mark.parametrize("kind", ["parquet", "feather", "zip"])
def test_damage_to_a_container_does_too(kind, tmp_path):
    frame, path = pd.read_csv(FIXTURES / "own.csv"), tmp_path / f"own.{kind}"
    getattr(frame, "to_csv" if kind == "zip" else f"to_{kind}")(path)
    fuzz(path.name, path.read_bytes(), tmp_path, rounds=30)

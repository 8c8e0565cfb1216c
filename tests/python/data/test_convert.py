"A converted folder must be the table that `read_ticks` returns, however the work was cut up or interrupted."

import json
import os
import shutil
import signal
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import ma_transformer as mt
from ma_transformer.data import folder
from ma_transformer.data.schema import is_simulated
from ma_transformer.data.simulate import simulate_chunks
from ma_transformer.readers import convert, feeds
from ma_transformer.readers.assemble import runs
from ma_transformer.readers.tables import columnar, sources

FIXTURES = Path(__file__).parent / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore:rows out of time order", "ignore:files that overlap")


@pytest.fixture
def small(monkeypatch):
    "Many runs, windows, pieces and tables, from few rows."
    monkeypatch.setattr(sources, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 1000)
    monkeypatch.setattr(runs, "RUN_CELLS", 4000)
    monkeypatch.setattr(folder, "_TABLE_CELLS", 5000)
    monkeypatch.setattr(convert, "_SAVE_SECONDS", 0)


@pytest.fixture
def market(tmp_path):
    "Four files of three symbols over two midnights: tied stamps, gaps, a shuffled file, and trades apart."
    rng, raw = np.random.default_rng(0), tmp_path / "raw"
    raw.mkdir()
    for number, (start, hours) in enumerate([("01-30 22:00", 4), ("01-31 09:00", 1), ("01-31 23:00", 3)]):
        minutes = np.sort(rng.integers(0, hours * 60, 500))
        quotes = pd.DataFrame({"time": pd.Timestamp(f"2024-{start}Z") + pd.to_timedelta(minutes, "min")})
        quotes["symbol"] = rng.choice(["ZED", "EUR/USD", "../a=b%"][: number + 1], 500)
        quotes = quotes.assign(bid=rng.integers(90, 99, 500), ask=100, bid_size=1, ask_size=range(1, 501))
        quotes = (
            quotes.assign(alpha=rng.random(500)).sample(frac=1, random_state=0) if number == 2 else quotes
        )
        quotes.to_csv(raw / f"{number}.csv", index=False)
    quotes[["time", "symbol"]][:200].assign(price=99.5, size=7).to_csv(raw / "3.csv", index=False)
    return raw


def assert_same(handle, table):
    pd.testing.assert_frame_equal(pd.concat(handle), table, check_exact=True)
    assert len(handle) == len(table) and handle.attrs == table.attrs


@pytest.mark.parametrize("name", [file.name for file in sorted(FIXTURES.glob("*.*"))])
def test_every_format_converts_to_what_it_reads_as(name, tmp_path):
    assert_same(mt.convert_ticks(FIXTURES / name, tmp_path / "out"), mt.read_ticks(FIXTURES / name))


def test_many_runs_merge_into_the_same_table(market, small, tmp_path):
    ticks, table = mt.convert_ticks(market, tmp_path / "out"), mt.read_ticks(market)
    assert_same(ticks, table)
    assert len(list(ticks)) > 3 and table["session"].nunique() == 6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "raw"]
    pd.testing.assert_frame_equal(mt.read_ticks(tmp_path / "out"), table)
    for rows in (slice(None), slice(5, 5), slice(-700, -3), slice(499, 501), slice(9000, None)):
        pd.testing.assert_frame_equal(ticks[rows], table[rows])
    with pytest.raises(TypeError, match=r"ticks\[:\]"):
        ticks["time"]


def test_duckdb_reads_the_partitions(market, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    table = mt.convert_ticks(market, tmp_path / "out")[:]
    query = f"select symbol, day::text, sum(ask_sz_00) from '{tmp_path}/out/*/*/*.parquet' group by all"
    expected = table.groupby(["symbol", table["time"].dt.strftime("%Y-%m-%d")], observed=True)[
        "ask_sz_00"
    ].sum()
    assert {(symbol, day): total for symbol, day, total in duckdb.sql(query).fetchall()} == expected.to_dict()


def test_a_handle_splits_and_walks_forward_as_its_table_does(market, small, tmp_path):
    for number, source in enumerate([market, simulate_chunks(2000, symbols=3, sessions=2, levels=1)]):
        ticks = mt.convert_ticks(source, tmp_path / str(number))
        for cut in (
            lambda t: [mt.split(t), mt.split(mt.split(t)[0])],
            lambda t: mt.walk_forward(t, 2, embargo=9),
        ):
            for lazy, whole in zip(cut(ticks), cut(ticks[:]), strict=True):
                for handle, table in zip(lazy, whole, strict=True):
                    assert_same(handle, table)
                    assert handle.span == (table["time"].min(), table["time"].max())
                    assert handle.symbols == table["symbol"].unique().tolist()
                    assert is_simulated(handle) == bool(number)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("owner", "method", "calls", "files_read_again"),
    [(feeds.Feed, "chunks", 3, 2), (convert._Conversion, "_write_part", 6, 0), (Path, "rename", 1, 4)],
)
def test_a_kill_leaves_no_folder_and_the_next_call_resumes(
    owner, method, calls, files_read_again, market, small, tmp_path, monkeypatch
):
    original, seen = getattr(owner, method), []

    def dying(*arguments):
        seen.append(1)
        if len(seen) == calls:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)

    if (child := os.fork()) == 0:
        try:
            setattr(owner, method, dying)
            mt.convert_ticks(market, tmp_path / "out")
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL and not (tmp_path / "out").exists()
    table, chunks = mt.read_ticks(market), feeds.Feed.chunks
    monkeypatch.setattr(feeds.Feed, "chunks", lambda feed: seen.append(1) or chunks(feed))
    assert_same(mt.convert_ticks(market, tmp_path / "out"), table)
    assert len(seen) == files_read_again and len(pd.read_parquet(tmp_path / "out")) == len(table)


def test_progress_is_dropped_once_the_source_has_changed(market, small, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(convert._Conversion, "write", Mock(side_effect=OSError("No space left")))
        mt.convert_ticks(market, tmp_path / "out")
    assert (tmp_path / ".out.partial" / "progress.json").exists()
    (market / "0.csv").write_text((market / "0.csv").read_text().replace("ZED", "NEW"))
    assert_same(mt.convert_ticks(market, tmp_path / "out"), mt.read_ticks(market))


def test_bad_input_leaves_nothing(market, tmp_path):
    (market / "4.csv").write_text("time,bid,ask\n2024-02-02 10:00,1,2\n2024-02-02 10:01,1,x\n")
    with pytest.raises(ValueError, match=r"4\.csv, line 3"):
        mt.convert_ticks(market, tmp_path / "out")
    with pytest.raises(TypeError, match="level is not an option"):
        mt.convert_ticks(market, tmp_path / "out", level=1)
    assert [path.name for path in tmp_path.iterdir()] == ["raw"]


def test_nothing_of_the_users_is_overwritten(market):
    out = market / "out"
    with pytest.raises(FileExistsError, match="not an empty folder"):
        mt.convert_ticks(market, market, overwrite=True)
    rows, made = len(mt.convert_ticks(market, out)), out.stat().st_ino
    assert len(mt.convert_ticks(market, out)) == rows and out.stat().st_ino == made
    with pytest.raises(FileExistsError, match="overwrite"):
        mt.convert_ticks(market / "0.csv", out)
    assert len(mt.convert_ticks(market / "0.csv", out, overwrite=True)) == 500
    assert len(mt.convert_ticks(market, out, overwrite=True)) == rows
    (out / "mine.txt").write_text("keep")
    with pytest.raises(FileExistsError, match=r"mine\.txt"):
        mt.convert_ticks(market, out, overwrite=True)
    (out / "mine.txt").rename(market / ".mine.txt")
    assert len(mt.convert_ticks(market, out, overwrite=True)) == rows


def test_two_conversions_do_not_share_a_folder(market, tmp_path):
    with (
        FileLock(tmp_path / ".out.partial" / "lock"),
        pytest.raises(FileExistsError, match="another process"),
    ):
        mt.convert_ticks(market, tmp_path / "out")


def test_version_1_stays_readable_and_damage_is_named(tmp_path):
    out = shutil.copytree(FIXTURES / "converted-v1", tmp_path / "out")
    pd.testing.assert_frame_equal(mt.open_ticks(out)[:], mt.read_ticks(FIXTURES / "databento-mbp-1.csv"))
    (part,), manifest = out.rglob("*.parquet"), json.loads((out / "_ticks.json").read_text())
    content = bytearray(part.read_bytes())
    content[80] ^= 1
    part.write_bytes(content)
    with pytest.raises(ValueError, match=r"part-000000\.parquet is truncated or damaged"):
        mt.open_ticks(out)[:]
    part.unlink()
    with pytest.raises(FileNotFoundError, match=r"part-000000\.parquet is missing"):
        mt.open_ticks(out)
    for change, message in (({"version": 2}, "version 2"), ({"pieces": [[1]]}, "damaged")):
        (out / "_ticks.json").write_text(json.dumps(manifest | change))
        with pytest.raises(ValueError, match=message):
            mt.open_ticks(out)
    with pytest.raises(FileNotFoundError, match="not a converted folder"):
        mt.open_ticks(tmp_path)


def test_memory_does_not_grow_with_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(runs, "RUN_CELLS", 1 << 17)
    monkeypatch.setattr(runs, "_BLOCKS_IN_A_RUN", 8)
    peaks = []
    for rows in (30_000, 30_000, 150_000):  # the first pays for imports
        path = tmp_path / f"{len(peaks)}.csv"
        path.write_text(
            "time,symbol,bid,ask\n" + "".join(f"{1706711400 + n},S{n % 2},1,2\n" for n in range(rows))
        )
        tracemalloc.start()
        assert len(mt.convert_ticks(path, path.with_suffix(""))) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]

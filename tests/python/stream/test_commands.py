import re
from pathlib import Path

import pytest
from markets import random_walk, without_side
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.bench import read_results
from ma_transformer.cli import app

STORED = Path(__file__).parents[1] / "model" / "version_1"
MODEL, TICKS = f"{STORED}.safetensors", f"{STORED}.parquet"


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


@pytest.mark.parametrize("weights, least, most", [("float32", 0, 1e-4), ("float16", 1e-6, 1e-2)])
def test_replay_prints_percentiles_and_the_difference(weights, least, most):
    output = run("replay", MODEL, TICKS, "--weights", weights).output
    assert least < float(re.search(r"at most (\S+) of", output)[1]) < most and f"{weights} weights" in output
    for name in ("inside the engine", "push from Python"):
        times = [float(word) for word in re.search(f"{name}(.*)", output)[1].split()]
        assert len(times) == 4 and times == sorted(times) and times[0] > 0


def test_replay_of_a_book_with_one_side(tmp_path):
    without_side(mt.read_ticks(TICKS), slice(None)).to_parquet(tmp_path / "bids.parquet")
    assert "no tick has both sides" in run("replay", MODEL, tmp_path / "bids.parquet").output


def test_replay_says_what_is_wrong(tmp_path):
    random_walk(10).to_parquet(tmp_path / "shallow.parquet")
    assert "lack columns" in str(run("replay", MODEL, tmp_path / "shallow.parquet").exception)
    assert "not a model file" in str(run("replay", TICKS, TICKS).exception)
    assert "max_cache = 5 " in str(run("replay", MODEL, TICKS, "--max-cache", 5).exception)


def test_the_suite_checks_and_times_every_contender(tmp_path):
    pytest.importorskip("onnxruntime")
    flags = ["--workload", "default", "--sweep", "window=16", "--repeats", 5, "--warmup", 0]
    assert run("bench", "stream", *flags, "--out-dir", tmp_path).exit_code == 0
    rows = {row["contender"]: row for row in read_results(tmp_path / "new.jsonl").rows}
    assert list(rows) == ["ours", "ours-float16", "ours-int4", "ours-int4-rows", "onnxruntime", "eager"]
    assert set(rows["ours"]["latency_us"]) == {"python", "engine", "evicted", "prepared", "read_once"}
    for name, row in rows.items():
        assert row["error"] < (2e-3 if name == "ours-float16" else 1e-5)
        assert all(0 < p50 <= p99 <= p999 for p50, p99, p999 in row["latency_us"].values())


def test_the_feed_is_checked_and_timed_beside_a_push(tmp_path):
    flags = ["--workload", "feed", "--peer", "none", "--repeats", 5, "--warmup", 0]
    assert run("bench", "stream", *flags, "--out-dir", tmp_path).exit_code == 0
    (row,) = read_results(tmp_path / "new.jsonl").rows
    assert row["error"] < 1e-5 and set(row["latency_us"]) == {"record", "engine", "python"}

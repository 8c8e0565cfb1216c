"""The second promise: a file of each stored format keeps opening with the same results. Never rewrite one.

format             stored in tests/                     tested in tests/
bundle             python/model/version_1.safetensors   python/model/test_bundle.py, cpp/stream/
checkpoint         python/model/version_1.checkpoint    python/model/test_stored_checkpoint.py
stream snapshot    python/stream/version_1.snapshot     python/stream/test_state.py, cpp/stream/
feed snapshot      python/stream/feed_version_1.snapshot  python/stream/test_feed.py
converted ticks    python/data/fixtures/converted-v1/   python/data/test_convert.py, and here
benchmark results  python/bench/version_1.jsonl         python/bench/test_results.py
findings           python/bench/version_1-findings.json python/bench/test_findings.py
metrics.json       promises/metrics_version_1.json      here

More bundles, snapshots and checkpoints, of each version, are in promises/version_N/, with test_version_N.py.
"""

import json
from pathlib import Path

import ma_transformer as mt
from ma_transformer.cli import app

TESTS = Path(__file__).parents[1]
RUN = ["run", "--simulate", "3000", "--horizons", "5", "--epochs", "1", "--threshold", "0", "--device", "cpu"]


def fields(value, path=""):
    "The path and the kind of every value that is not null."
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in fields(item, f"{path}[]")}
    return set() if value is None else {(path, "number" if type(value) in (int, float) else type(value))}


def test_a_program_that_reads_version_1_of_the_metrics_finds_all_its_fields(tmp_path):
    app([*RUN, "--out", str(tmp_path)], standalone_mode=False)
    stored = json.loads((TESTS / "promises/metrics_version_1.json").read_text())
    written = json.loads((tmp_path / "metrics.json").read_text())
    assert written["version"] == stored["version"] == 1 and fields(stored) - fields(written) == set()


def test_converted_ticks_of_version_1_hold_the_values_of_their_source():
    "The values are copied from databento-mbp-1.csv, so the reader and the format cannot drift together."
    ticks = mt.open_ticks(TESTS / "python/data/fixtures/converted-v1")[:]
    assert (ticks["time"].astype("int64") - 1706711400 * 10**9).tolist() == [125e6, 250e6, 1000e6]
    assert ticks[["symbol", "bid_px_00", "ask_sz_00", "trade_sz"]].to_numpy().tolist() == [
        ["ACME", 50.01, 100, 0],
        ["ACME", 50.02, 100, 0],
        ["ACME", 50.02, 40, 60],
    ]

"Made-up files that are easy to misread. `faults/expected.json` has each call, reason and result."

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt

FAULTS = Path(__file__).parent / "faults"
CASES = json.loads((FAULTS / "expected.json").read_text(encoding="utf-8"))
REFUSED = ["night_first", "binary_prices.parquet", "stamp_then_json.txt", "json_lines.data"]
REFUSED += ["level_updates.csv", "bucket_id.csv"]
FOUND = {
    "symbols": lambda ticks: ticks["symbol"].nunique(),
    "sessions": lambda ticks: ticks["session"].nunique(),
    "names": lambda ticks: list(ticks["symbol"].unique()),
    "quoted_symbols": lambda ticks: ticks.dropna(subset="bid_px_00")["symbol"].nunique(),
    "volume": lambda ticks: ticks["trade_sz"].sum(),
    "sells": lambda ticks: (ticks["trade_side"] < 0).sum(),
    "bid": lambda ticks: [None if np.isnan(price) else price for price in ticks["bid_px_00"]],
    "ask": lambda ticks: [None if np.isnan(price) else price for price in ticks["ask_px_00"]],
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_a_file_reads_and_converts_to_the_right_values(name, tmp_path):
    right = dict(CASES[name])
    ticks = mt.read_ticks(FAULTS / name, **right.get("options", {}))
    assert right.keys() & {*FOUND, "times"}
    for what in right.keys() & FOUND.keys():
        assert FOUND[what](ticks) == right[what], what
    if "times" in right:
        assert ticks["time"].tolist() == [pd.Timestamp(time, tz="UTC") for time in right["times"]]
    converted = mt.convert_ticks(FAULTS / name, tmp_path / "out", **right.get("options", {}))
    pd.testing.assert_frame_equal(converted[:], ticks)


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_is_refused_with_its_cause(name):
    with pytest.raises(ValueError, match=f"(?i){name}.*({CASES[name]['or_refused']})"):
        mt.read_ticks(FAULTS / name, **CASES[name].get("options", {}))

"Slips in the arguments of the data layer: each is refused by name, and what is merely another type is taken."

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ma_transformer as mt
from ma_transformer import data
from ma_transformer.series.collate import series_loader

FIXTURES = Path(__file__).parent / "fixtures"
TICKS = mt.simulate_ticks(500, levels=1)
SAMPLE = {"values": torch.arange(8.0).view(4, 2), "times": torch.arange(4.0)}
SLIPS = {
    "format must be one of": lambda: mt.read_ticks("not opened", format="csv"),
    "tz must be .*; got ''": lambda: mt.read_ticks(TICKS, tz=""),
    "tz must be .*; got None": lambda: mt.regular_hours(TICKS, tz=None),
    "open must be": lambda: mt.regular_hours(TICKS, open="24:30"),
    "not Series": lambda: mt.read_ticks(TICKS["time"]),
    "DBN file.* columns=": lambda: mt.read_ticks(
        FIXTURES / "databento-mbp-1.v3.dbn", columns={"time": "ts_event"}
    ),
    "DBN file.* format=": lambda: mt.read_ticks(FIXTURES / "databento-mbp-1.v3.dbn", format="table"),
    "not one of LOBSTER's": lambda: mt.read_ticks(FIXTURES / "tardis-quotes.csv", format="lobster"),
    "out must be a path": lambda: mt.convert_ticks(TICKS, None),
    "shares must be": lambda: mt.split(TICKS, ("70%", "10%", "20%")),
    "signal must be": lambda: mt.simulate_ticks(9, signal="1"),
    "threshold must be .*; got -1": lambda: data.make_labels(TICKS, threshold=-1),
    "threshold must be .*; got 'a'": lambda: data.make_labels(TICKS, labels="classes", threshold="a"),
    "horizons must be": lambda: data.best_forecast(TICKS, []),
    "needs the column trade_px": lambda: data.best_forecast(TICKS.drop(columns=TICKS.filter(like="trade"))),
    "window is 100, but the longest file has 3": lambda: data.FI2010(FIXTURES / "fi2010"),
    "T must be .*; got nan": lambda: data.AddTime(np.nan),
    "T must be .*; got -1": lambda: data.NormalizeTime(-1),
    "steps must be a whole number": lambda: data.SegmentFixedLength(True),
    "transforms must be a list": lambda: data.Compose(data.AddTime()),
    "'times' must be a tensor": lambda: data.NormalizeTime()(SAMPLE | {"times": [0, 1, 2, 3]}),
    "'times' must be finite": lambda: data.NormalizeTime()(SAMPLE | {"times": SAMPLE["times"] / 0}),
    "spline needs finite": lambda: data.ToCubicSplineCoeffs()(SAMPLE | {"values": SAMPLE["values"] / 0}),
    "data set is empty": lambda: series_loader([]),
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        SLIPS[message]()


def test_numpy_integers_are_counts_and_positions(read):
    two = np.int64(2)
    assert data.SegmentFixedLength(two)(SAMPLE)["values"].shape == (2, 2, 2)
    for basis in ("hall", "lyndon"):
        ours, plain = (data.ToWindowedLogSignature(n, n, basis)(SAMPLE)["features"] for n in (two, 2))
        assert ours.equal(plain)
    columns = dict(zip(["time", "ask_px_00", "bid_px_00"], np.arange(3), strict=True))
    assert read("2024-01-31 14:30:00,11,10", columns=columns)["bid_px_00"].tolist() == [10]


def test_one_horizon_needs_no_list_and_no_embargo_may_be_a_time():
    pd.testing.assert_frame_equal(data.best_forecast(TICKS, 10), data.best_forecast(TICKS)[["h10"]])
    ((train, valid, test),) = mt.walk_forward(TICKS, 1, embargo="0s")
    assert len(train) + len(valid) + len(test) == len(TICKS)

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.data.schema import check_ticks, is_simulated

NOON = pd.Timestamp("2024-01-31 12:00Z")
CLOCKS = [{"time": "70ms"}, {"events": 7}, {"volume": 3000}]


@pytest.fixture
def ticks():
    rows = pd.DataFrame(
        [
            (0.5, 10, 10, 1, -1),
            (1, 11, 14, 3, 1),
            (3.2, 12, np.nan, 0, 0),
            (3.3, 13, 13, 9, -1),
            (9000, 14, 15, 2, 1),
        ],
        columns=["time", "bid", "trade_px", "trade_sz", "trade_side"],
    )
    return mt.read_ticks(rows.assign(time=NOON + pd.to_timedelta(rows["time"], "s"), ask=20, alpha=range(5)))


def rows(ticks):
    check_ticks(ticks)
    shown = ticks.assign(time=(ticks["time"] - NOON).dt.total_seconds()).fillna(0)
    return (
        shown[["time", "session", "bid_px_00", "trade_px", "trade_sz", "trade_side", "alpha"]]
        .to_numpy()
        .tolist()
    )


def test_each_clock_by_hand(ticks):
    first, last = [1, 0, 11, 13, 4, 1, 1], [9000, 1, 14, 15, 2, 1, 4]
    silent = [[2, 0, 11, 0, 0, 0, 1], [3, 0, 11, 0, 0, 0, 1]]
    assert rows(mt.resample(ticks, time="1s")) == [first, *silent, [4, 0, 13, 13, 9, -1, 3], last]
    assert rows(mt.resample(ticks, events=3)) == [[3.2, 0, 12, 13, 4, 1, 2], [3.3, 0, 13, 13, 9, -1, 3], last]
    assert rows(mt.resample(ticks, volume=4)) == [first, [3.3, 0, 13, 13, 9, -1, 3], last]
    pd.testing.assert_frame_equal(mt.resample(ticks, events=1), ticks)
    quotes = ticks.drop(columns=["trade_px", "trade_sz", "trade_side"])
    assert mt.resample(quotes, time="2s")["bid_px_00"].tolist() == [11, 13, 14]


@pytest.mark.parametrize("clock", CLOCKS)
def test_later_ticks_change_no_earlier_row_and_no_volume_is_lost(clock):
    ticks = mt.simulate_ticks(2000, sessions=2)
    whole = mt.resample(ticks, **clock)
    pd.testing.assert_frame_equal(check_ticks(whole), whole)
    assert is_simulated(whole)
    assert whole.groupby("session")["trade_sz"].sum().equals(ticks.groupby("session")["trade_sz"].sum())
    for cut in (333, 1001, 1500):
        now, changed = ticks["time"][cut], ticks.copy()
        changed.loc[cut:, ["bid_px_00", "ask_px_00", "trade_px", "trade_sz"]] *= 3
        pd.testing.assert_frame_equal(
            mt.resample(changed, **clock).query("time < @now"), whole[whole["time"] < now]
        )


@pytest.mark.parametrize(
    ("clock", "message"),
    [
        ({}, "one of time, events and volume"),
        ({"time": "1s", "events": 2}, "one of time, events and volume"),
        ({"time": 5}, "with its unit"),
        ({"time": "1ns"}, "would make 2,800,000,002 rows"),
        ({"events": 0}, "at least 1"),
        ({"volume": float("nan")}, "volume must be positive and finite"),
    ],
)
def test_a_bad_clock_is_refused(ticks, clock, message):
    with pytest.raises(ValueError, match=message):
        mt.resample(ticks, **clock)


def test_regular_hours_follow_the_local_clock_and_start_sessions():
    times = pd.date_range("2024-03-08 05:00Z", "2024-03-12 03:59Z", freq="30min")
    ticks = mt.read_ticks(pd.DataFrame({"time": times, "bid": 1, "ask": 2}))
    days = mt.regular_hours(ticks).groupby("session")["time"]
    assert days.first().dt.strftime("%H:%M").tolist() == ["14:30", "14:30", "13:30", "13:30"]
    assert days.size().tolist() == [13] * 4
    nights = mt.regular_hours(ticks, "17:00", "16:00", "America/Chicago")
    assert nights.groupby("session").size().tolist() == [34, 46, 44, 46, 12]
    assert nights.attrs["notes"] == {"rows outside regular hours, dropped": 8} and not ticks.attrs["notes"]
    for bad, message in (
        ({"open": "9"}, "time of day"),
        ({"tz": "Mars"}, "time zone"),
        ({"open": "15:45"}, "no tick"),
    ):
        with pytest.raises(ValueError, match=message):
            mt.regular_hours(ticks, **bad)

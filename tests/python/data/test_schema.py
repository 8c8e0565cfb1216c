import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.data.schema import check_ticks

TICKS = mt.simulate_ticks(100, levels=2, sessions=2)


def test_other_types_are_converted_and_the_input_is_left_alone():
    theirs = TICKS.astype({"bid_sz_00": "Int32", "session": "uint8", "trade_side": float}).assign(
        time=TICKS["time"].dt.tz_convert("Asia/Tokyo"), trade_sz=TICKS["trade_sz"].replace(0, np.nan)
    )
    before = theirs.copy()
    pd.testing.assert_frame_equal(check_ticks(theirs), TICKS)
    pd.testing.assert_frame_equal(theirs, before)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("ticks.csv", "must be a DataFrame"),
        (TICKS[:0], "has no rows"),
        (TICKS.drop(columns="ask_sz_01"), "lacks the columns ask_sz_01"),
        (TICKS.drop(columns="trade_side"), "lacks the columns trade_side"),
        (TICKS.assign(time=1), "time must hold datetimes"),
        (TICKS.assign(time=TICKS["time"].mask(TICKS.index == 7)), "time is missing at row 7"),
        (TICKS.assign(session=TICKS.index % 2), "starts again at row 2"),
        (TICKS.assign(session="a"), "session must hold integers"),
        (TICKS.assign(bid_px_00="1"), "bid_px_00 must hold numbers"),
        (TICKS.assign(ask_px_01=np.inf), "ask_px_01 is infinite"),
        (TICKS.assign(bid_sz_00=-1), "bid_sz_00 is negative"),
        (TICKS.assign(trade_side=2), "trade_side is not"),
        (pd.concat([TICKS, TICKS["time"]], axis=1), "two columns named 'time'"),
    ],
)
def test_a_wrong_table_is_refused(table, message):
    with pytest.raises((ValueError, TypeError), match=f"^valid.*{message}"):
        check_ticks(table, "valid")


def test_split_keeps_tied_stamps_together_at_nanosecond_gaps():
    time = pd.to_datetime(1_700_000_000_000_000_000 + np.arange(100) // 4, utc=True)
    parts = mt.split(TICKS.assign(time=time))
    assert [(part.index[0], len(part)) for part in parts] == [(0, 68), (68, 12), (80, 20)]


def test_split_refuses_what_it_cannot_cut():
    with pytest.raises(ValueError, match="too few ticks"):
        mt.split(TICKS[:2])
    with pytest.raises(ValueError, match="shares must"):
        mt.split(TICKS, (0.5, 0.5, 0.5))


@pytest.mark.parametrize("text", ["0,5ms", "1 5s", "1.5.2s", "5+3s"])
def test_a_length_of_time_whose_digits_pandas_would_join_is_refused(text):
    ticks = mt.simulate_ticks(100)
    for call in (
        lambda: mt.TimeWindow(text),
        lambda: mt.resample(ticks, time=text),
        lambda: mt.backtest(ticks["bid_px_00"], ticks, latency=text, fee_bps=0),
    ):
        with pytest.raises(ValueError, match="length of time"):
            call()

import pandas as pd
import pytest
from markets import book

import ma_transformer as mt


def hourly(start, end, tz="UTC"):
    "A tick each hour of each weekday."
    times = pd.date_range(start, end, freq="h", tz=tz)
    times = times[times.day_of_week < 5]
    ticks = book([100.0] * len(times), session=pd.factorize(times.date)[0])
    return ticks.assign(time=times.tz_convert("UTC").as_unit("ns"))


FORTNIGHT = hourly("2024-01-01 09:00", "2024-01-12 16:00")  # from a Monday to the second Friday


def days(folds, tz="UTC"):
    "For each fold, the first day of training, and the days of the test."
    local = ([part["time"].dt.tz_convert(tz).dt.day for part in fold] for fold in folds)
    return [(train.iloc[0], *test.unique()) for train, _, test in local]


def test_calendar_days_weekdays_and_an_expanding_window():
    assert days(mt.walk_forward(FORTNIGHT, test="1D", train="5D")) == [
        (3, 8),
        (4, 9),
        (5, 10),
        (8, 11),
        (8, 12),
    ]
    assert days(mt.walk_forward(FORTNIGHT, test="1D", train="5B")) == [
        (1, 8),
        (2, 9),
        (3, 10),
        (4, 11),
        (5, 12),
    ]
    assert days(mt.walk_forward(FORTNIGHT, test="1D")) == [(1, day) for day in (2, 3, 4, 5, 8, 9, 10, 11, 12)]
    assert days(mt.walk_forward(FORTNIGHT, test="W-MON")) == [(1, 8, 9, 10, 11, 12)]


def test_a_day_with_nothing_before_it_is_named():
    with pytest.warns(UserWarning, match="2024-01-08.* is not tested: the 2D before it hold no ticks"):
        assert len(list(mt.walk_forward(FORTNIGHT, test="1D", train="2D"))) == 7


def test_days_follow_the_zone_through_a_change_of_the_clocks():
    ticks = hourly("2024-03-07", "2024-03-12 23:00", zone := "America/New_York")
    folds = list(mt.walk_forward(ticks, test="1D", tz=zone))
    assert days(folds, zone) == [(7, 8), (7, 11), (7, 12)] and [len(fold[2]) for fold in folds] == [24] * 3


@pytest.mark.parametrize(("embargo", "lengths"), [(0, [63, 9, 17]), (2, [61, 7, 17]), ("2h", [61, 7, 17])])
def test_the_parts_and_their_embargo(embargo, lengths, tmp_path):
    mt.convert_ticks(FORTNIGHT, tmp_path / "ticks")
    for ticks in (FORTNIGHT, mt.open_ticks(tmp_path / "ticks")):
        *_, last = mt.walk_forward(ticks, test="1D", train="3D", embargo=embargo)
        assert [len(part) for part in last] == lengths


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": "soon"}, "test must be a period"),
        ({"test": 5}, "test must be a period"),
        ({"test": "1D", "train": "-2D"}, "train must be a period"),
        ({"train": "5D"}, "either folds, or test"),
        ({"test": "1D", "folds": 3}, "either folds, or test"),
        ({"test": "1D", "train": "30D"}, "too short for test='1D', train='30D'"),
        ({"test": "1s"}, "more than 10,000 periods"),
        ({"test": "1D", "tz": "Mars"}, "Mars"),
    ],
)
def test_bad_periods(settings, message):
    with pytest.raises(ValueError, match=message):
        mt.walk_forward(FORTNIGHT, **settings)

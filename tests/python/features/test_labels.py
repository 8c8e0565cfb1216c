import numpy as np
import pandas as pd
import pytest
from markets import book, without_side
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import ma_transformer as mt
from ma_transformer.data.horizons import check_horizons
from ma_transformer.features.targets import make_labels

MIDS = [100, 101, 101, 99, 98, 98, 102, 103, 103, 103, 100, 104]


def test_twelve_mids_worked_out_by_hand():
    ticks = book(MIDS, spread=8)  # so a move of 2 is the least that counts
    assert_array_equal(make_labels(ticks, 3)["h3"], [-1, -3, -3, 3, 5, 5, 1, -3, 1, nan, nan, nan])
    assert_array_equal(make_labels(ticks, 2, "classes")["h2"], [0, -1, -1, 0, 1, 1, 0, 0, -1, 0, nan, nan])
    # Means of two mids: -, 100.5, 101, 100, 98.5, 98, 100, 102.5, 103, 103, 101.5, 102.
    assert_array_equal(make_labels(ticks, 2, "deeplob")["h2"], [nan, 0, -1, -1, 0, 1, 1, 0, 0, 0, nan, nan])
    # Means of ten mids, from the tenth on: 100.8, 100.8, 101.1.
    assert_array_equal(make_labels(book(MIDS, spread=1), 1, "tlob")["h1"], [nan] * 9 + [0, 1, nan])


def test_a_horizon_in_time_reads_the_book_that_stands_then():
    ticks = book([1, 2, 4, 8, 16, 32], ns=[0, 1, 2, 2, 3, 5])
    assert_allclose(make_labels(ticks, "2ns")["h2ns"], [7, 14, 12, 8, 16, nan])


@pytest.mark.parametrize("horizon", [2, "2ms"])
def test_no_label_spans_a_join_of_two_days_or_two_symbols(horizon):
    ticks = book(np.repeat([100, 110, 200, 220], 4) + np.arange(16) % 4, session=np.arange(16) // 4 % 2)
    ticks["symbol"] = np.repeat(["A", "B"], 8)
    assert_allclose(make_labels(ticks, horizon).squeeze(), [2, 2, nan, nan] * 4)


def test_an_empty_side_has_no_label():
    assert_allclose(make_labels(without_side(book(range(5)), [2]), 1)["h1"], [1, nan, nan, 1, nan])


def test_horizons_in_every_form():
    assert check_horizons([np.int64(5), "50ms", pd.Timedelta(seconds=2), "3 s"]) == (5, "50ms", "2s", "3s")


@pytest.mark.parametrize("horizons", [0, -1, 2.5, True, "50", "soon", "-1s", [], [5, 5], None])
def test_bad_horizons(horizons):
    with pytest.raises((ValueError, TypeError), match="horizon"):
        check_horizons(horizons)


@pytest.mark.parametrize("embargo, gap", [(0, 1), (30, 31), ("30ms", 31)])
def test_folds_walk_forward_behind_their_embargo(embargo, gap):
    folds = list(mt.walk_forward(book(np.ones(1600)), 4, embargo=embargo))
    assert [list(test.index[[0, -1]]) for *_, test in folds] == [[n, n + 199] for n in range(800, 1600, 200)]
    for train, valid, test in folds:
        assert train.index[0] == 0 and valid.index[0] == test.index[0] * 7 // 8
        assert valid.index[0] - train.index[-1] == test.index[0] - valid.index[-1] == gap


def test_folds_cut_all_symbols_at_the_same_times():
    for train, valid, test in mt.walk_forward(mt.simulate_ticks(4000, symbols=2), 3):
        assert train["time"].max() < valid["time"].min() <= valid["time"].max() < test["time"].min()


def test_an_embargo_that_leaves_nothing_is_refused():
    with pytest.raises(ValueError, match="fold 1 has no valid ticks"):
        list(mt.walk_forward(book(np.ones(1600)), embargo=200))

import numpy as np
import pandas as pd
import pytest
from markets import book

import ma_transformer as mt
from ma_transformer.data.bad_quotes import Flaw, FlawFinder, SpikeFinder, spike_rows

TICKS = mt.simulate_ticks(3000, sessions=2, levels=1)


def flaws(bids, asks, session=0):
    table = pd.DataFrame({"session": session, "bid_px_00": np.float64(bids), "ask_px_00": np.float64(asks)})
    whole, finder = FlawFinder()(table), FlawFinder()
    assert [finder(table[n : n + 1])[0] for n in range(len(table))] == list(whole)
    return " ".join(Flaw(flaw).name.lower() for flaw in whole)


@pytest.mark.parametrize(
    "bids, asks, expected",
    [
        ([100, 0, 0, 100, 100], [101, 101, 0, 0, 101], "none zero zero zero none"),
        ([0, 0, 100], [0, 101, 101], "zero zero none"),
        ([1, 0, -1], [2, 1, 0], "none none none"),
        ([2, 0, 0], [3, 1, 0], "none none zero"),
        ([-50, 100, 0, 0, -1], [-49, 101, 0, 1, 0], "none none locked none none"),
        ([100, -(2.0**63), 0], [101, 101, 101], "none absurd zero"),
        ([100] * 4, [2**63 / 1e9, 2**64, 1e30, 9e29], "absurd absurd absurd none"),
        ([100, 101, np.nan], [100, 100, 0], "locked crossed empty"),
    ],
)
def test_flaws_by_hand_are_the_same_a_row_at_a_time(bids, asks, expected):
    assert flaws(bids, asks) == expected


def test_another_session_says_nothing_of_where_prices_are():
    assert flaws([-1, 0, 0], [1, 1, 1], session=[0, 0, 1]) == "none none zero"


def search(ticks, step):
    spikes, finder = SpikeFinder(), FlawFinder()
    for start in range(0, len(ticks), step):
        part = ticks[start : start + step]
        spikes.add(part, finder(part), part.index.to_numpy())
    return spikes.finish(), spikes.lasting, spikes.jumps


def spoilt(changes):
    ticks = TICKS.copy()
    for rows, column, factor in changes:
        ticks.loc[rows, ticks.filter(regex=column).columns] *= factor
    return ticks


@pytest.mark.parametrize(
    "changes, expected",
    [
        ([], []),
        ([([500], "ask_px", 10)], [500]),
        ([([500], "bid_px", -1)], [500]),
        ([([500], "_px_", 1.005)], [500]),
        ([(range(500, 580), "bid_px", 0.1)], list(range(500, 580))),
        ([([500, 502, 505], "ask_px", 10)], [500, 502, 505]),
        ([([500, 501], "ask_px", 10), ([501, 502], "bid_px", 0.5)], [500, 501, 502]),
        ([([500], "ask_px", 1000), ([510], "ask_px", 1.1)], [500, 510]),
        ([([1499, 2999], "_px_", 10)], [1499, 2999]),
        ([(range(500, 1500), "_px_", 2)], []),
        ([(range(500, 700), "_px_", 2)], []),
        ([([500], "bid_px", 0), ([600], "bid_px", 10)], []),
    ],
)
def test_spikes_are_the_same_however_the_table_is_cut(changes, expected):
    ticks = spoilt(changes)
    assert spike_rows(ticks) == expected
    whole = search(ticks, len(ticks))
    for step in (50, 101, 501):
        assert search(ticks, step) == whole


@pytest.mark.parametrize(
    "rows, lasting, jumps",
    [
        ([0], [1], [1]),
        ([1500], [1501], [1501]),
        (range(1497, 1500), [1497], [1497]),
        (range(500, 650), [500, 650], [500, 650]),
        (range(500, 550), [], [500, 550]),
    ],
)
@pytest.mark.parametrize("step", [50, 101, 3000])
def test_the_edges_of_any_bad_stretch_are_jumps(rows, lasting, jumps, step):
    _, found, sizes = search(spoilt([(rows, "_px_", 10)]), step)
    assert found == lasting and sizes == pytest.approx(dict.fromkeys(jumps, 900), rel=0.01)


def test_large_moves_are_no_spikes_where_they_are_usual():
    bars = book(100 + np.random.default_rng(0).normal(0, 0.5, 3000).cumsum() / 3, spread=1e-4)
    assert [row for row in spike_rows(bars) if row > 100] == []


def test_inspect_ticks_gives_the_lines_of_bad_quotes(tmp_path):
    ticks = spoilt([([500], "ask_px", 10), ([700], "bid_px", 0), (range(1400, 1500), "_px_", 10)])
    ticks.loc[900, "ask_px_00"] = 2.0**63
    found = mt.inspect_ticks(ticks)
    for problem, row in {"spike": 500, "absurd": 900, "zero": 700, "jump": 1400}.items():
        assert found.problems[problem] == 1 and found.places[problem] == [f"the DataFrame, row {row}"]
    ticks[:600].to_csv(path := tmp_path / "ticks.csv", index=False)
    assert mt.inspect_ticks(path).places["spike"] == [f"{path}, line 502"]

"What `health` finds, what it lets pass, and the warning of `predict`."

import time
import warnings

import numpy as np
import pandas as pd
import pytest
from markets import random_model, without_side

import ma_transformer as mt

ROWS = np.arange(6000)
NOISE = np.random.default_rng(0).normal(size=6000)
TICKS = mt.simulate_ticks(6000, sessions=1, levels=2).assign(
    mine=NOISE, sparse=np.where(ROWS % 400, np.nan, NOISE), slow=NOISE[ROWS // 400], constant=1.0
)
MODEL = random_model(TICKS, own=("mine", "sparse", "slow", "constant"), width=8)
FAULTS = {
    ("mine", "missing"): TICKS.assign(mine=np.nan),
    ("mine", "stuck"): TICKS.assign(mine=0.0),
    ("mine", "far"): TICKS.assign(mine=100 * NOISE),
    ("ask_px_00", "missing"): without_side(TICKS, ROWS),
    ("bid_px_01", "missing"): TICKS.assign(bid_px_01=np.nan, bid_sz_01=0.0),
    ("ask_sz_00", "missing"): TICKS.assign(ask_sz_00=0.0),
    ("bid_px_00", "stuck"): TICKS.assign(**TICKS.filter(like="bid_").iloc[0]),
    ("trade_sz", "missing"): TICKS.assign(trade_px=np.nan, trade_sz=0.0, trade_side=0),
}


def found(live, *now):
    return set(live.health(*now)[["input", "problem"]].itertuples(index=False, name=None))


def test_sound_ticks_pass_though_a_column_is_sparse_slow_or_constant():
    stream = MODEL.stream()
    assert list(stream.health()) == ["input", "problem", "detail"] and stream.health().empty
    stream.replay(TICKS[:1000])
    for start in range(1000, 6000, 130):
        stream.replay(TICKS[start : start + 130], resume=True)
        assert found(stream) == set(), start
    with warnings.catch_warnings(action="error"):
        MODEL.predict(TICKS)


@pytest.mark.parametrize("fault", FAULTS, ids=" ".join)
@pytest.mark.filterwarnings("ignore:the model was trained on a book with sizes")
def test_a_fault_is_found_while_it_lasts(fault):
    stream = MODEL.stream()
    stream.replay(pd.concat([TICKS[:3000], FAULTS[fault][3000:4100]]))
    before = stream.snapshot()
    assert fault in found(stream) and stream.snapshot() == before
    assert fault[0] != "mine" or found(stream) == {fault}
    stream.replay(TICKS[4100:4400], resume=True)
    assert fault not in found(stream)


@pytest.mark.parametrize("fault", FAULTS, ids=" ".join)
def test_predict_warns_once(fault):
    with pytest.warns(UserWarning) as caught:
        MODEL.predict(FAULTS[fault])
    assert sum("{} is {} (".format(*fault) in str(warning.message) for warning in caught) == 1


def test_a_column_that_is_never_given_is_found_early():
    stream = MODEL.stream()
    stream.replay(TICKS[:40].assign(mine=np.nan))
    assert ("mine", "missing") in found(stream)


def test_silence_is_judged_by_the_usual_waits_and_by_the_clock():
    stream, last = MODEL.stream(), TICKS["time"][999].value
    stream.replay(TICKS[:1000])
    longest = TICKS["time"][:1000].diff().max().value
    assert found(stream, last + 3 * longest) == found(stream, last - 10**12) == found(stream) == set()
    assert found(stream, last + 5 * longest + 10**9) == {("time", "quiet")}
    stream.replay(TICKS[:1000].assign(time=TICKS["time"] + pd.Timedelta(time.time_ns() - last - 10**12)))
    assert found(stream) == {("time", "quiet")}


def test_a_feed_names_the_symbol_that_has_gone_quiet():
    feed = random_model(TICKS, width=8).feed()
    for second in range(20):
        for symbol in ("A", "B")[: 1 + (second < 10)]:
            feed.book(second * 10**9, symbol, [10, 11, 1, 1])
    assert feed.health()[["symbol", "input", "problem"]].to_numpy().tolist() == [["B", "time", "quiet"]]

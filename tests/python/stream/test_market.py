"""The stream of several symbols, and the streams of a pooled model."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from markets import gap, random_model, without_side
from together import A, B, C, D, market, market_model, trades_alone

from ma_transformer.data.schema import time_ns

TICKS = market(1600)
MODEL = market_model(TICKS, context=[D])
ARRIVING = TICKS.sort_values("time", kind="stable")


def pushed(stream, ticks):
    rows = zip(time_ns(ticks), ticks[stream.columns].to_numpy(), ticks["symbol"], strict=True)
    return pd.DataFrame(
        [stream.push(time, values, symbol=name) for time, values, name in rows], ticks.index, stream.outputs
    )


def assert_close(found, expected):
    assert found.isna().equals(expected.isna()) and gap(found, expected) < 1e-4


@pytest.mark.parametrize("step", ["1ns", "200ms", "5s"])  # with 5 s, a stamp has more ticks than the window
def test_the_stream_equals_the_batch(step):
    ticks = without_side(trades_alone(market(step=step, sessions=2), D), slice(100, 120))
    ticks["session"] += 20 * ((ticks["session"] == 2) & (ticks.index > 750))
    assert_close(MODEL.stream().replay(ticks), MODEL.predict(ticks))


@pytest.mark.parametrize("step", ["200ms", "5s"])
def test_the_order_among_equal_stamps_changes_no_bit(step):
    ticks = market(1600, step=step)
    turns = pd.Series(np.random.default_rng(0).random(len(ticks))).groupby(ticks["symbol"]).cumsum()
    shuffled = ticks.assign(turn=turns).sort_values(["time", "turn"])
    assert not shuffled.index.equals(ticks.sort_values("time", kind="stable").index)
    assert pushed(MODEL.stream(), shuffled).sort_index().equals(MODEL.stream().replay(ticks))


@pytest.mark.parametrize("cut", [0, 3, 701, 702, 703])
def test_snapshots_copies_and_pickles_carry_on_exactly(cut):
    stream, restored = MODEL.stream(), MODEL.stream()
    pushed(stream, ARRIVING[:cut])
    restored.restore(stream.snapshot())
    twins = restored, copy.copy(stream), pickle.loads(pickle.dumps(stream))
    expected = pushed(stream, ARRIVING[cut : cut + 100])
    assert all(pushed(twin, ARRIVING[cut : cut + 100]).equals(expected) for twin in twins)


def test_a_model_without_trades_reads_none_in_either():
    model = market_model(TICKS.drop(columns=["trade_px", "trade_sz", "trade_side"]), context=[D])
    ticks = trades_alone(TICKS, D)
    assert_close(model.stream().replay(ticks), model.predict(ticks))


def test_a_replay_refuses_overlapping_sessions():
    with pytest.raises(ValueError, match=f"two sessions of '{A}' overlap"):
        MODEL.stream().replay(pd.concat([TICKS, TICKS[:50].assign(session=99)]))


def test_a_replay_can_be_resumed():
    stream, early = MODEL.stream(), TICKS["time"] < TICKS["time"].median()
    parts = stream.replay(TICKS[early]), stream.replay(TICKS[~early], resume=True)
    assert pd.concat(parts).sort_index().equals(stream.replay(TICKS))


def test_a_bad_tick_or_snapshot_changes_nothing():
    stream = MODEL.stream()
    pushed(stream, ARRIVING[:200])
    state, now, values = stream.snapshot(), time_ns(ARRIVING)[199], ARRIVING[stream.columns].to_numpy()[0]
    for arguments, message in (
        ((now - 1, values, A), "time goes backwards"),
        ((now + 1, values, "NEW"), "never saw the symbol NEW"),
        ((now + 1, values), "needs symbol="),
        ((now + 1, values[1:], A), "values"),
        ((now + 1, values * np.inf, D), "infinite"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            stream.push(*arguments)
    for snapshot in (state[:-9], market_model(TICKS, seed=1).stream().snapshot(), b"MAMARKET"):
        with pytest.raises(ValueError, match="cannot restore"):
            stream.restore(snapshot)
    assert stream.snapshot() == state


def test_a_swap_gives_the_new_models_forecasts():
    stream, new = MODEL.stream(), market_model(TICKS, context=[D], seed=1)
    pushed(stream, ARRIVING[:1000])
    for wrong in (random_model(TICKS), market_model(TICKS)):
        with pytest.raises(ValueError, match="the new model must"):
            stream.swap(wrong)
    stream.swap(new)
    assert_close(pushed(stream, ARRIVING[1000:]), new.predict(TICKS).loc[ARRIVING.index[1000:]])


def test_health_names_the_missing_and_the_silent():
    stream, ticks = MODEL.stream(), market(8000, step="1ns").sort_values("time")
    pushed(stream, ticks[(ticks["symbol"] != A) & ((ticks["symbol"] != B) | (ticks.index < 2020))])
    found = stream.health().query("input == 'time'")
    assert dict(zip(found["symbol"], found["problem"], strict=True)) == {A: "missing", B: "quiet"}


def test_a_feed_serves_both_kinds_of_model():
    book = TICKS.drop(columns=["trade_px", "trade_sz", "trade_side"])
    arriving = book.loc[ARRIVING.index]
    for model in (market_model(book, context=[D]), random_model(book, width=16)):
        feed, rows = (
            model.feed(),
            zip(time_ns(arriving), arriving["symbol"], arriving.iloc[:, 3:].to_numpy(), strict=True),
        )
        found = pd.DataFrame(
            [feed.book(time, name, values) for time, name, values in rows], arriving.index, model.outputs
        )
        assert_close(found.sort_index(), model.predict(book))


def test_a_pooled_models_stream_is_told_its_symbol():
    model, own = random_model(TICKS, width=16), TICKS[TICKS["symbol"] == C]
    expected, values = model.predict(own), own[model.features.columns].to_numpy()
    assert_close(model.stream().replay(TICKS), model.predict(TICKS))
    assert_close(pushed(stream := model.stream(), own), expected)
    with pytest.raises(ValueError, match="a stream for each symbol"):
        stream.push(time_ns(own)[-1], values[0], symbol=A)

    named, restored = model.stream(symbol=C), model.stream()
    assert np.allclose(named.push(time_ns(own)[0], values[0]), expected.iloc[0], atol=1e-7)
    restored.restore(named.snapshot())
    assert np.allclose(restored.push(time_ns(own)[1], values[1]), expected.iloc[1], atol=1e-7)

    with pytest.warns(UserWarning, match="symbol="):
        unnamed = model.stream().push(time_ns(own)[0], values[0])
    assert np.allclose(unnamed, model.predict(own.assign(symbol="NEW")).iloc[0], atol=1e-7)

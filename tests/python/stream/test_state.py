"Bad ticks, full caches, snapshots and threads."

import copy
import pickle
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from markets import START, book, gap, random_model, random_walk, small_model, without_side

import ma_transformer as mt
from ma_transformer.data.schema import time_ns

HERE = Path(__file__).parent
STORED = HERE.parent / "model" / "version_1"
TICKS = mt.simulate_ticks(3000, seed=5, levels=2)
MODEL = random_model(TICKS, width=16)
TIMES, VALUES = time_ns(TICKS), TICKS[MODEL.features.columns].to_numpy(np.float64)


def changed(column, value):
    return np.where(np.array(MODEL.features.columns) == column, value, VALUES[100])


@pytest.mark.parametrize(
    "time, values, error, message",
    [
        (TIMES[100], VALUES[100, :-1], ValueError, "has 11 values.*got 10"),
        (TIMES[100], [], ValueError, "got 0"),
        (TIMES[100], VALUES[100:101], ValueError, "one dimension"),
        (TIMES[100], ["a"] * 11, TypeError, "must be numbers"),
        (TIMES[100], changed("ask_px_01", np.inf), ValueError, "ask_px_01 is infinite"),
        (TIMES[100], changed("ask_px_00", 1.797e308), ValueError, "ask_px_00 is too large"),
        (TIMES[100], changed("bid_px_00", -np.inf), ValueError, "bid_px_00 is infinite"),
        (TIMES[100], changed("ask_sz_01", -1), ValueError, "ask_sz_01 is negative"),
        (TIMES[100], changed("trade_sz", -1), ValueError, "trade_sz is negative"),
        (TIMES[100], changed("trade_side", 2), ValueError, "trade_side is not"),
        (TIMES[99] - 1, VALUES[100], ValueError, "time goes backwards"),
        (pd.NaT.value, VALUES[100], ValueError, "time is missing"),
        (2**63, VALUES[100], ValueError, "64 bits"),
        (float(TIMES[100]), VALUES[100], TypeError, "whole nanoseconds"),
        (TICKS["time"][100], VALUES[100], TypeError, "not Timestamp"),
    ],
)
def test_a_bad_tick_raises_and_changes_nothing(time, values, error, message):
    stream = MODEL.stream()
    expected = stream.replay(TICKS[:101]).iloc[100]
    stream.replay(TICKS[:100])
    before = stream.snapshot()
    with pytest.raises(error, match=message):
        stream.push(time, values)
    assert stream.snapshot() == before
    assert np.array_equal(stream.push(TIMES[100], VALUES[100]), expected)


def test_push_takes_any_sequence_of_numbers_and_returns_an_array_of_its_own():
    stream, expected = MODEL.stream(), MODEL.stream().replay(TICKS[:4])
    rows = [
        VALUES[0].tolist(),
        np.repeat(VALUES[1], 2)[::2],
        TICKS.iloc[2][stream.columns],
        VALUES[3].astype(">f8"),
    ]
    assert np.array_equal([stream.push(*tick) for tick in zip(TIMES[:4], rows, strict=True)], expected)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"weights": "int3"}, "weights must be"),
        ({"max_gap": 5}, "max_gap must be"),
        ({"swap_ticks": -1}, "swap_ticks"),
        ({"max_cache": 0}, "max_cache"),
        ({"max_cache": 2**40}, "max_cache"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        MODEL.stream(**settings)


def test_weights_that_cannot_be_packed():
    model = random_model(TICKS[:100], width=16)
    model.network.encoder.embed.weight.data[0, 0] = 1e5
    with pytest.raises(ValueError, match="embed is too large for float16"):
        model.stream(weights="float16")
    model.network.register_buffer("unknown", torch.ones(1))
    with pytest.raises(ValueError, match="no layer for the tensor unknown"):
        model.stream()


def test_a_burst_grows_the_cache_to_its_limit_and_then_raises():
    ns = np.r_[np.arange(1500) * 10**9, np.full(2501, 1500 * 10**9)]  # the ring has wrapped before the burst
    ticks = random_walk(len(ns)).assign(time=pd.to_datetime(START + ns, utc=True))
    model = random_model(ticks, width=16, pattern=mt.TimeWindow("10ms"))
    stream, expected = model.stream(max_cache=2500), model.predict(ticks[:-1])
    small = stream.nbytes
    np.testing.assert_allclose(stream.replay(ticks[:-1]), expected, rtol=0, atol=1e-4 * expected.std().min())
    before, last = stream.snapshot(), ticks[stream.columns].iloc[-1]
    with pytest.raises(ValueError, match="time window holds more than max_cache = 2500"):
        stream.push(START + ns[-1], last)
    assert stream.nbytes > 1.5 * small and stream.snapshot() == before
    assert np.isfinite(stream.push(START + ns[-1] + 10**7 + 1, last)).all()


@pytest.mark.parametrize("pattern", [mt.Causal(), mt.Window(50), mt.Global(60) & mt.Causal()], ids=repr)
def test_a_pattern_that_outreaches_the_limit_drops_no_key(pattern):
    stream = random_model(TICKS[:100], width=16, pattern=pattern).stream(max_cache=50)
    with pytest.raises(ValueError, match="more than max_cache = 50"):
        stream.replay(TICKS[:51])
    assert stream.ticks == 50


@pytest.mark.parametrize(
    "pattern, wait, first",
    [
        (mt.Window(9), 1.0, 2 * 4096 + 19),
        (mt.Dilated(2, 5), 1.0, 2 * 4096 + 21),
        (mt.Causal(), 1.0, 2 * 4096 + 1),
        (mt.TimeWindow("5000s") | mt.Window(3), 1.0, 10_001),
        (mt.Window(9), 0.01, 12_001),  # four times the 30 s over which the slowest sum fades
    ],
    ids=repr,
)
def test_warm_once_the_features_and_two_layers_have_what_they_remember(pattern, wait, first):
    ticks = book(np.full(first, 100.0), ns=np.arange(first) * round(wait * 1e9))
    stream = random_model(random_walk(100), width=2, layers=2, pattern=pattern).stream()
    stream.replay(ticks[:-1])
    assert not stream.warm
    stream.replay(ticks[-1:], resume=True)
    assert stream.warm
    stream.reset()
    assert not stream.warm


def test_a_warm_stream_is_within_a_hundredth_of_one_that_began_earlier():
    ticks, model = mt.simulate_ticks(14_000, sessions=1), small_model()
    expected, late = model.stream().replay(ticks), model.stream()
    early = late.replay(ticks[5000:13_318])
    assert not late.warm and gap(early[127:], expected[5127:13_318]) > 0.05
    found = late.replay(ticks[13_318:], resume=True)
    assert late.warm and ((found - expected[13_318:]).abs().max() < 0.01 * expected.std()).all()


def test_a_stamp_an_hour_ahead_is_refused_with_max_gap():
    stream, expected = MODEL.stream(max_gap="1min"), MODEL.stream().replay(TICKS[:101]).iloc[100]
    stream.replay(TICKS[:100])
    with pytest.raises(ValueError, match="jumps ahead by 3600 s"):
        stream.push(TIMES[99] + 3600 * 10**9, VALUES[100])
    assert np.array_equal(stream.push(TIMES[100], VALUES[100]), expected)
    stream.push(TIMES[100] + 60 * 10**9, VALUES[101])


@pytest.mark.parametrize("pattern", [mt.Window(63), mt.TimeWindow("2s")], ids=repr)
def test_a_rewound_stream_goes_on_with_its_state(pattern):
    model = random_model(TICKS, width=8, pattern=pattern, decay=True)
    stream, expected = model.stream(), model.predict(TICKS)[1001:]
    stream.replay(TICKS[:1000])
    stream.push(TIMES[1000] + 3600 * 10**9, VALUES[1000])
    with pytest.raises(ValueError, match="rewind it"):
        stream.push(TIMES[1001], VALUES[1001])
    stream.rewind(TIMES[1000])
    twin = pickle.loads(pickle.dumps(stream))
    found = stream.replay(TICKS[1001:], resume=True)
    assert stream.ticks == len(TICKS) and twin.replay(TICKS[1001:], resume=True).equals(found)
    assert gap(found[-1000:], expected[-1000:]) < 1e-4


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda live: pickle.loads(pickle.dumps(live))])
def test_a_copy_is_independent_and_keeps_the_settings(clone):
    stream = MODEL.stream(weights="float16", max_gap="1min")
    stream.replay(TICKS[:100])
    twin = clone(stream)
    expected = stream.replay(TICKS[100:200], resume=True)
    del stream
    assert twin.ticks == 100 and twin.replay(TICKS[100:200], resume=True).equals(expected)
    with pytest.raises(ValueError, match="max_gap"):
        twin.push(TIMES[199] + 61 * 10**9, VALUES[200])


@pytest.mark.parametrize("cut", [0, 1, 40, 2500])
@pytest.mark.parametrize(
    "pattern",
    [
        mt.Financial(8, 50, 2, 2),
        mt.TimeWindow("2s"),
        mt.TimeWindow("1h"),
        mt.BigBird(4, block=8) & mt.Causal(),
    ],
    ids=repr,
)
def test_a_restored_stream_carries_on_exactly(pattern, cut):
    model = random_model(TICKS[:300], width=8, pattern=pattern, decay=True)
    first, second = model.stream(), model.stream(max_cache=5000)
    expected = second.replay(TICKS[: cut + 200])
    if cut:
        first.replay(TICKS[:cut])
    second.restore(first.snapshot())
    assert (second.ticks, second.warm, second.snapshot()) == (cut, first.warm, first.snapshot())
    assert second.replay(TICKS[cut : cut + 200], resume=True).equals(expected[cut:])


@pytest.mark.parametrize("pattern", [mt.Dilated(4, 3), mt.TimeWindow("2s"), mt.Causal()], ids=repr)
def test_prepare_changes_no_forecast(pattern):
    stream = random_model(TICKS[:300], width=8, pattern=pattern, decay=True).stream()
    expected = stream.replay(TICKS[:1100]).to_numpy()
    stream.prepare()
    stream.reset()
    for row in range(1100):
        before = stream.snapshot() if row % 100 == 0 else None
        stream.prepare()
        assert before is None or stream.snapshot() == before
        assert np.array_equal(stream.push(TIMES[row], VALUES[row]), expected[row])


def test_a_wrong_snapshot_is_refused_and_changes_nothing():
    stream, rng = MODEL.stream(), np.random.default_rng(0)
    stream.replay(TICKS[:100])
    state = stream.snapshot()

    def sealed(body):
        return body + zlib.crc32(body).to_bytes(4, "little")

    assert sealed(state[:-4]) == state
    wrong = [
        (b"", "not a snapshot"),
        (state[:8] + b"\x03" + state[9:], "version 3.*upgrade"),
        (random_model(TICKS, width=16, seed=1).stream().snapshot(), "another model"),
        (sealed(state[:-12]), "ends too soon"),
        (sealed(state), "longer than its state"),
    ]
    for at in [*range(24), *rng.integers(len(state), size=50)]:
        wrong += [(state[:at], ""), (state[:at] + bytes([state[at] ^ 4]) + state[at + 1 :], "")]
    for damaged, message in wrong:
        with pytest.raises(ValueError, match=f"cannot restore the snapshot: .*{message}"):
            stream.restore(damaged)
    with pytest.raises(TypeError, match="bytes"):
        stream.restore("state.bin")
    with pytest.raises(ValueError, match="holds 64 ticks, and max_cache is 10"):
        MODEL.stream(max_cache=10).restore(state)
    assert stream.snapshot() == state


def test_streams_share_weights_and_run_side_by_side():
    tables = [mt.simulate_ticks(3000, seed, levels=2) for seed in range(4)]
    streams = [MODEL.stream() for _ in tables]
    assert len({id(stream._model) for stream in streams}) == 1
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(mt.Stream.replay, streams, tables))
    assert all(MODEL.stream().replay(table).equals(part) for table, part in zip(tables, found, strict=True))


def test_replay_lets_other_threads_run_but_not_use_its_stream():
    stream, ticks = MODEL.stream(), random_walk(30_000).reindex(columns=TICKS.columns)
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="replaying on another thread"):
        work = pool.submit(lambda: [stream.replay(ticks) for _ in range(3)])
        while not work.done():
            stream.prepare()


def test_a_snapshot_of_version_1_carries_on_as_batch_forecast_when_it_was_written():
    model, ticks = mt.load(f"{STORED}.safetensors"), pd.read_parquet(f"{STORED}.parquet")
    stream, expected = model.stream(), ticks[model.outputs]
    stream.restore((HERE / "version_1.snapshot").read_bytes())
    found = stream.replay(ticks[80:], resume=True)
    np.testing.assert_allclose(found, expected[80:], rtol=0, atol=1e-4 * expected.std().min())


@pytest.mark.parametrize("size", [0.0, np.nan])
def test_a_feed_without_sizes_draws_one_warning_a_session(size):
    ticks = without_side(mt.simulate_ticks(50, sessions=1), [0])
    bare, stream = (
        ticks.assign(**dict.fromkeys(ticks.filter(like="_sz_"), size)),
        random_model(ticks).stream(),
    )

    def warnings_from(table):
        stream.reset()
        with warnings.catch_warnings(record=True, action="always") as caught:
            for time, row in zip(table["time"], table[stream.columns].to_numpy(float), strict=True):
                stream.push(time.value, row)
        return [(warning.filename, "these ticks have none" in str(warning.message)) for warning in caught]

    assert warnings_from(ticks) == warnings_from(bare[:1]) == []
    assert warnings_from(bare) == [(__file__, True)]
    with pytest.warns(UserWarning, match="these ticks have none"):
        stream.replay(bare)
    with warnings.catch_warnings(action="error"):
        random_model(bare).stream().replay(bare)

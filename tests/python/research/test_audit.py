import numpy as np
import pandas as pd
import pytest
from markets import small_model
from scipy.signal import fftconvolve

import ma_transformer as mt

TICKS = mt.simulate_ticks(2000, symbols=2).assign(mine=np.random.default_rng(0).normal(size=2000))


def within(ticks, column):
    return ticks[column].groupby(ticks["session"])


LEAKY = {
    "next_price": lambda t: within(t, "bid_px_00").shift(-1),
    "next_time": lambda t: within(t, "time").shift(-1),
    "next_own": lambda t: within(t, "mine").shift(-1),
    "backfill": lambda t: within(t, "trade_px").bfill(),
    "scaler": lambda t: t["bid_sz_00"] / t["bid_sz_00"].std(),
    "rank": lambda t: t["ask_sz_00"].rank(),
    "length": lambda t: within(t, "time").transform("size"),
    "other_symbol": lambda t: t["bid_sz_00"].cumsum(),
    "warm_up": lambda t: within(t, "mine").transform(lambda x: x.rolling(30).mean().bfill()),
    "early_scaler": lambda t: within(t, "mine").transform(lambda x: x.diff() / x[:100].std()),
    "rare_value": lambda t: within(t, "mine").shift(-1).where(t["mine"] > 2),
    "rare_flag": lambda t: within(t, "mine").shift(-1) > 2.5,
    "faint": lambda t: t["mine"] + 1e-3 * within(t, "mine").shift(-1).fillna(0),
}
SOUND = {
    "lagged": lambda t: within(t, "bid_px_00").shift(1),
    "running": lambda t: within(t, "ask_sz_00").cumsum(),
    "carried": lambda t: within(t, "trade_px").ffill(),
    "sparse": lambda t: t["mine"].where(t["mine"] > 2),
    "by_fft": lambda t: within(t, "mine").transform(lambda x: fftconvolve(x, np.ones(9))[: len(x)]),
    "text": lambda t: t["trade_side"].map({1: "buy", -1: "sell"}),
}


@pytest.mark.parametrize("seed", [0, 1])
def test_every_leaky_feature_is_caught_and_no_sound_one(seed):
    def features(ticks):
        assert len(ticks) > 100
        return pd.DataFrame({name: f(ticks) for name, f in (SOUND | LEAKY).items()})

    assert mt.audit(features, TICKS, seed=seed).leaks == list(LEAKY)


def test_the_model_and_its_features_have_no_leak():
    model = small_model()
    for subject, columns in ((model, 2), (model.features.frame, len(model.features.inputs))):
        result = mt.audit(subject, TICKS)
        assert result.leaks == [] and len(result.table) == columns and result.table["compared"].min() > 2000


@pytest.mark.parametrize(
    "subject, message",
    [
        (3, "must be a model or a function"),
        (lambda t: 3, "must return a DataFrame"),
        (lambda t: t["mine"] + np.random.default_rng().random(), "differs between two runs"),
    ],
)
def test_bad_subjects(subject, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.audit(subject, TICKS)


@pytest.mark.parametrize("unit", ["ns", "ms"])
@pytest.mark.parametrize("rows", [30, 3000])
def test_a_forward_join_to_a_second_table_is_caught(unit, rows):
    ticks = mt.simulate_ticks(3000)
    times = pd.date_range(ticks["time"].min(), ticks["time"].max(), rows).floor("ms").as_unit(unit)
    index = pd.DataFrame({"time": times, "level": np.arange(rows) * 1.5})

    def joined(ticks, spy):
        spy["time"] = spy["time"].dt.as_unit("ns")
        ways = {
            way: pd.merge_asof(ticks, spy, on="time", direction=way)["level"]
            for way in ("backward", "forward")
        }
        return pd.DataFrame(ways).assign(scaled=ways["backward"] / spy["level"].mean())

    assert mt.audit(joined, ticks, others={"spy": index}).leaks == ["forward", "scaled"]
    for others, message in (([index], "must map names"), ({"spy": index[["level"]]}, "named time")):
        with pytest.raises((TypeError, ValueError), match=message):
            mt.audit(joined, ticks, others=others)

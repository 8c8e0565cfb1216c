"`fit` and `baselines` warn of parts that overlap in time, and of no others."

import warnings

import pandas as pd
import pytest
from markets import TINY, random_walk

import ma_transformer as mt
from ma_transformer.train.overlap import warn_of_overlap

TICKS = random_walk(1200)
DAYS = TICKS.assign(session=TICKS.index // 400)
TIED = TICKS.assign(time=TICKS["time"].dt.floor("7ms"))
MARKET = mt.simulate_ticks(1200)


def messages(call, *arguments, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments, **keywords)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message).split(":")[0] for warning in caught]


def warn(train, valid):
    warn_of_overlap(1, train=train, valid=valid)


@pytest.mark.parametrize(
    "train, valid, overlap",
    [
        pytest.param(TICKS, TICKS, True, id="the same"),
        pytest.param(TICKS[:800], TICKS[790:], True, id="a few rows"),
        pytest.param(TICKS[::2], TICKS[1::2], True, id="interleaved"),
        pytest.param(TICKS[500:600], DAYS, True, id="inside"),
        pytest.param(DAYS, DAYS[900:901], True, id="one tick"),
        pytest.param(MARKET, MARKET[1000:], True, id="one simulated market"),
        pytest.param(TICKS[:800], TICKS[800:], False, id="cut"),
        pytest.param(TICKS[800:], TICKS[:800], False, id="cut and swapped"),
        pytest.param(TIED[:800], TIED[800:], False, id="cut inside a stamp"),
        pytest.param(pd.concat([DAYS[:400], DAYS[800:]]), DAYS[400:800], False, id="a day between"),
        pytest.param(TICKS, TICKS.assign(symbol="OTHER"), False, id="another symbol"),
        pytest.param(MARKET, mt.simulate_ticks(1200, seed=1), False, id="another seed"),
    ],
)
def test_what_counts_as_overlap(train, valid, overlap):
    assert messages(warn, train, valid) == ["train and valid overlap"] * overlap


def test_handles_on_disk(tmp_path):
    TICKS.to_parquet(tmp_path / "ticks.parquet")
    mt.convert_ticks(tmp_path / "ticks.parquet", tmp_path / "converted")
    whole = mt.open_ticks(tmp_path / "converted")
    train, valid, _ = mt.split(whole)
    assert messages(warn, train, valid) == []
    assert messages(warn, whole, valid) == messages(warn, train, TICKS[800:]) == ["train and valid overlap"]


def test_fit_and_baselines_point_at_their_caller():
    config, (train, valid, test) = mt.ModelConfig(**TINY), mt.split(TICKS)
    assert messages(mt.fit, TICKS, valid, 10, config=config, epochs=1) == ["train and valid overlap"]
    assert messages(mt.fit, train, valid, 10, config=config, epochs=1) == []
    assert messages(mt.baselines, train, valid, TICKS[900:], 10, which="ridge") == ["valid and test overlap"]
    assert messages(mt.baselines, train, valid, test, 10, which="ridge") == []

"""Models as version 2 stored them, with what they forecast then, on the ticks of version 1's.

Each but `own` has a snapshot of its stream halfway through the test ticks. `midway` is a checkpoint of
`quantiles` after two of its three epochs.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from markets import gap
from torch import nn

import ma_transformer as mt

pytestmark = pytest.mark.filterwarnings("ignore:these ticks are unlike")
STORED = Path(__file__).with_name("version_2")
TICKS = pd.read_parquet(STORED.with_name("version_1") / "ticks.parquet")
FOLLOWER = TICKS.assign(
    symbol="LATE", session=TICKS["session"] + 100, time=TICKS["time"] + pd.Timedelta("7ms")
)
SMALL = {"width": 8, "heads": 2, "ff_mult": 1}


class Own(nn.Module):
    reach = 0

    def __init__(self, inputs):
        super().__init__()
        self.layer = nn.Linear(inputs, 4)

    def forward(self, x, times, segments):
        return self.layer(x).tanh()


SETTINGS = {
    "quantiles": {
        "config": mt.ModelConfig(**SMALL, mixer=("attention", "linoss")),
        "features": [mt.Signal("mine", odd=True, spans=(4,))],
        "quantiles": (0.1, 0.9),
    },
    "volatility": {"config": mt.ModelConfig(**SMALL, layers=1), "labels": "volatility"},
    "together": {"config": mt.ModelConfig(**SMALL, layers=1), "together": True},
    "own": {"network": Own, "labels": mt.Target("mine")},
}


def parts(name):
    return mt.split(pd.concat([TICKS, FOLLOWER], ignore_index=True) if name == "together" else TICKS)


def halves(test):
    early = test["time"] < test["time"].median()
    return test[early], test[~early]


def fit(name, **more):
    usual = {"drop": ["*@256", "*@1024"], "epochs": 3, "batch_ticks": 256, "device": "cpu"}
    return mt.fit(*parts(name)[:2], 5, **usual, **SETTINGS[name], **more)


def load(name):
    return mt.load(STORED / f"{name}.safetensors", network=SETTINGS[name].get("network"))


def assert_as_stored(found, name):
    stored = pd.read_parquet(STORED / "forecasts.parquet").filter(regex=rf"^{name}\.").loc[found.index]
    stored = stored.rename(columns=lambda column: column.removeprefix(f"{name}."))
    assert list(found) == list(stored) and found.isna().equals(stored.isna()) and gap(found, stored) < 2e-3


@pytest.mark.parametrize("name", SETTINGS)
def test_a_model_forecasts_what_it_did(name):
    assert_as_stored(load(name).predict(parts(name)[2]), name)


@pytest.mark.parametrize("name", ["quantiles", "volatility", "together"])
def test_a_stream_goes_on_from_its_snapshot(name):
    stream = load(name).stream()
    stream.restore((STORED / f"{name}.snapshot").read_bytes())
    assert_as_stored(stream.replay(halves(parts(name)[2])[1], resume=True), name)


def test_a_fit_goes_on_from_the_middle(tmp_path):
    model = fit("quantiles", checkpoint=shutil.copy(STORED / "midway.checkpoint", tmp_path))
    assert_as_stored(model.predict(parts("quantiles")[2]), "quantiles")

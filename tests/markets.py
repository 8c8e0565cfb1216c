"""Made-up markets and small models that the tests of forecasting share."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import ma_transformer as mt
from ma_transformer.blocks import HyperConnection
from ma_transformer.data.schema import check_ticks
from ma_transformer.features.scalers import fit_features
from ma_transformer.features.targets import Change
from ma_transformer.model.network import Network
from ma_transformer.train.task import fit_task

# Real vendors' files, which may not be passed on. The tests that need them skip without.
SAMPLE_DATA = Path(os.environ.get("MA_SAMPLE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
START = 1_700_000_000 * 10**9
TINY = {"width": 16, "layers": 1, "heads": 1}


def book(mids, spread=0.02, ns=None, size=100.0, **columns):
    "One level around these mids, a millisecond apart unless `ns` gives the times after START."
    mids = np.asarray(mids, float)
    ns = np.arange(len(mids)) * 10**6 if ns is None else np.asarray(ns)
    table = {
        "time": pd.to_datetime(START + ns, utc=True),
        "session": 0,
        "symbol": "TEST",
        "bid_px_00": mids - spread / 2,
        "ask_px_00": mids + spread / 2,
        "bid_sz_00": size,
        "ask_sz_00": size,
    }
    return pd.DataFrame(table | columns)


def random_walk(rows, seed=0, spread=0.05):
    rng = np.random.default_rng(seed)
    bids, asks = rng.integers(1, 500, (2, rows)).astype(float)
    return book(100 + rng.normal(0, 0.01, rows).cumsum(), spread, bid_sz_00=bids, ask_sz_00=asks)


def scaled(ticks, factor, like="_px"):
    return ticks.assign(**(ticks.filter(like=like) * factor))


def without_side(ticks, rows, side="ask"):
    ticks = ticks.copy()
    ticks.loc[ticks.index[rows], ticks.filter(like=f"{side}_px").columns] = np.nan
    ticks.loc[ticks.index[rows], ticks.filter(like=f"{side}_sz").columns] = 0.0
    return ticks


def other_future(ticks, row):
    "The same ticks before `row`, and another market at another pace from there on."
    other = mt.simulate_ticks(len(ticks), seed=99)[row:]
    later = ticks["time"].iloc[row] + (other["time"] - other["time"].iloc[0]) * 3
    other = scaled(other, 1.5).assign(time=later, session=ticks["session"].iloc[row:].to_numpy())
    return pd.concat([ticks[:row], other])


def quick_fit(ticks, horizons=(10, 50), *, config=None, **settings):
    "A tiny model of the training and validation parts of `ticks`."
    config = mt.ModelConfig(**TINY | (config or {}))
    return mt.fit(*mt.split(ticks)[:2], horizons, config=config, **{"epochs": 2, "device": "cpu"} | settings)


@functools.cache
def small_model(labels="change", **config):
    return quick_fit(mt.simulate_ticks(6000), labels=labels, config={"layers": 2} | config)


def change_task(ticks, horizons=(10,)):
    return fit_task(ticks, fit_features(ticks), horizons, Change())


def gap(found, expected):
    return ((found - expected).abs().max() / expected.std()).max()


def ic(model, ticks):
    return mt.evaluate(model.predict(ticks), ticks)["ic"]


def random_model(ticks, *, own=(), seed=0, **config):
    "An untrained model with scalers for `ticks`, in which every weight and input counts."
    config, features = mt.ModelConfig(**config), fit_features(check_ticks(ticks), own)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Network(config, features, 2).eval()
        network.head.reset_parameters()
        network.linear.weight.normal_(0, 0.03)
        for layer in network.modules():
            if isinstance(layer, HyperConnection):
                layer.alpha.data = torch.tensor([0.7, -0.4, 1.3])
                layer.bias.data.normal_()
    return mt.Forecaster(config, features, (10, "50ms"), "change", (1.0, 2.0), network)

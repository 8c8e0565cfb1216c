"""Markets of several symbols, and an untrained model of them in which every weight counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from markets import random_model

import ma_transformer as mt
from ma_transformer.model.market import Market, MarketConfig, MarketLayer

A, B, C, D = (f"SIMULATED-{n}" for n in range(4))


def market(rows=2400, symbols=4, step="200ms", seed=0, **settings):
    "With coarse stamps, so that many ticks share one."
    ticks = mt.simulate_ticks(rows, seed, symbols=symbols, lead="1s", **{"levels": 2} | settings)
    return ticks.assign(time=ticks["time"].dt.floor(step))


def trades_alone(ticks, symbol):
    ticks = ticks[(ticks["symbol"] != symbol) | (ticks["trade_sz"] > 0)].copy()
    for field, empty in (("_px_", np.nan), ("_sz_", 0.0)):
        ticks.loc[ticks["symbol"] == symbol, ticks.filter(like=field).columns] = empty
    return ticks


def reordered(ticks, names):
    return pd.concat(ticks[ticks["symbol"] == name] for name in names)


def market_model(ticks, window=32, context=(), seed=0, **config):
    model = random_model(ticks, seed=seed, **{"width": 16} | config)
    settings = MarketConfig(window, tuple(context), (10**6,) * len(model.features.symbols))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        layer = MarketLayer(settings, model.features, 0.05)
        for weight in (layer.gains, layer.sinks):
            weight.data.normal_(0, 0.2)
        return replace(model, market=Market(settings, layer, 2).requires_grad_(False))

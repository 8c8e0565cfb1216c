"""What a forecast of several symbols may depend on, and what it must."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from markets import gap, scaled
from together import A, B, C, D, market, market_model, reordered, trades_alone
from torch.nn.functional import layer_norm

import ma_transformer as mt
from ma_transformer.data import merged
from ma_transformer.data.schema import time_ns
from ma_transformer.features.inputs import Featurizer
from ma_transformer.model import market as market_module
from ma_transformer.model.container import read_tensors, write_tensors

TICKS = market(sessions=2)
MODEL = market_model(TICKS, context=[D])
FORECAST = MODEL.predict(TICKS)


def test_the_market_adds_what_the_rule_says_tick_by_tick():
    ticks = TICKS.groupby("session").head(40)
    layer, (x, unit) = MODEL.market.layer, Featurizer(MODEL.features)(ticks)
    symbols, times = ticks["symbol"].cat.codes.to_numpy(), time_ns(ticks)
    opening = (ticks["time"] == ticks.groupby("session")["time"].transform("first")).to_numpy() & (
        symbols != 3
    )
    h = layer.embed(torch.tensor(x)) + layer.symbols[symbols.tolist()]
    q, k, v = layer.qkv(layer_norm(h, [64])).view(-1, 3, 4, 16).unbind(1)
    order, mixed = sorted(range(len(x)), key=lambda row: (times[row], symbols[row])), torch.zeros(len(x), 64)
    for row in np.flatnonzero(~opening):
        keys = [key for key in order if times[key] < times[row]][-32:]
        keys = keys[max((n for n, key in enumerate(keys) if opening[key]), default=0) :]
        lags, ages = torch.arange(len(keys)).flip(0), torch.tensor((times[row] - times[keys]) / 1e9).float()
        scores = (q[row] * k[keys]).sum(2) / 4 - lags[:, None] * layer.slopes
        scores -= ages[:, None] * (5 * layer.log_decay).exp()
        weights = torch.cat([scores, 5 * layer.sinks[None]]).softmax(0)[:-1]
        mixed[row] = (weights[..., None] * v[keys]).sum(0).flatten()
    h = h + layer.out(mixed)
    h = h + layer.down(layer.up(layer_norm(h, [64])).relu())
    added = MODEL.market.head(layer_norm(h, [64]) * (1 + layer.gains[symbols.tolist()])).numpy()
    alone = mt.Forecaster(**vars(MODEL) | {"market": None}).predict(ticks)
    expected = (alone + added * MODEL.scales * unit[:, None]).where(ticks["symbol"] != D)
    assert gap(MODEL.predict(ticks), expected) < 1e-4


@pytest.mark.parametrize("share", [0.1, 0.45, 0.8])
@pytest.mark.parametrize("change", ["prices", "dropped", "doubled", "delayed"])
def test_other_symbols_at_or_after_a_stamp_change_no_bit_up_to_it(monkeypatch, share, change):
    monkeypatch.setattr(market_module, "_PIECE", 256)
    stamp = TICKS["time"][TICKS["symbol"] == C].quantile(share, interpolation="lower")
    later = (TICKS["symbol"] != C) & (TICKS["time"] >= stamp)
    changed = {
        "prices": scaled(TICKS, 1 + 0.01 * later.to_numpy()[:, None]),
        "dropped": TICKS[~later],
        "doubled": TICKS.loc[TICKS.index.repeat(1 + 2 * later)],
        "delayed": TICKS.assign(time=TICKS["time"] + pd.to_timedelta(70 * later, "ms")),
    }[change]
    before, after = MODEL.predict(TICKS), MODEL.predict(changed)
    kept, rest = (TICKS.index[~later & part] for part in (TICKS["time"] <= stamp, TICKS["time"] > stamp))
    assert after.loc[kept].equals(before.loc[kept]) and not after.loc[rest].equals(before.loc[rest])


def test_the_order_of_the_symbols_changes_no_bit():
    assert MODEL.predict(reordered(TICKS, [C, D, A, B])).sort_index().equals(FORECAST)
    by_day = TICKS.sort_values(["session"], key=lambda session: -(session % 2), kind="stable")
    assert MODEL.predict(by_day).sort_index().equals(FORECAST)


def test_a_session_does_not_depend_on_the_one_before_however_close():
    ticks = market()
    second = (ticks["symbol"] == A) & (ticks.index >= 300)
    ticks["session"] += 10 * second
    model, first = market_model(ticks), (ticks["symbol"] == A) & ~second
    changed = ticks.assign(bid_sz_00=ticks["bid_sz_00"] * np.where(first, ticks.index % 7 + 1, 1))
    before, after = model.predict(ticks), model.predict(changed)
    assert after[second].equals(before[second]) and not after[ticks["symbol"] == B].equals(
        before[ticks["symbol"] == B]
    )


def test_a_symbol_sees_its_own_past_among_500():
    ticks = market(500 * 24, 500, "1ns", levels=1)
    model = market_model(ticks, 512)
    last = ticks.index[ticks["symbol"] == B][-1]
    inputs = tuple(
        item if item.span == 1 and "recent" not in item.signal else type(item)(item.signal, item.span, 0, 0)
        for item in model.features.inputs
    )
    model = mt.Forecaster(
        **vars(model) | {"features": type(model.features)(**vars(model.features) | {"inputs": inputs})}
    )
    changed = ticks.copy()
    changed.loc[last - 15, "trade_side"] = 1 if ticks["trade_side"][last - 15] != 1 else -1
    assert (ticks["time"].between(ticks["time"][last - 15], ticks["time"][last])).sum() > 1024
    assert (model.predict(changed).loc[last] != model.predict(ticks).loc[last]).all()


def test_context_rows_have_no_forecast_and_trades_alone_are_read():
    assert (FORECAST.isna().all(axis=1) == (TICKS["symbol"] == D)).all()
    ticks = trades_alone(TICKS, D)
    moved = ticks.assign(trade_px=ticks["trade_px"] + (ticks["symbol"] == D) * (ticks.index % 3) / 100)
    forecast = MODEL.predict(ticks)
    assert (
        forecast[ticks["symbol"] != D].notna().all(axis=None) and gap(MODEL.predict(moved), forecast) > 1e-3
    )


def test_missing_silent_unknown_and_overlapping_symbols():
    with pytest.warns(UserWarning, match=f"the ticks lack '{A}', '{D}'"):
        assert MODEL.predict(reordered(TICKS, [B, C])).notna().all(axis=None)
    with pytest.raises(ValueError, match="never saw 'NEW'"):
        MODEL.predict(pd.concat([TICKS, TICKS[:50].assign(symbol="NEW")]))
    with pytest.raises(ValueError, match=f"two sessions of '{A}' overlap"):
        MODEL.predict(pd.concat([TICKS, TICKS[:50].assign(session=99)]))
    model = market_model(TICKS)
    model.market.config = market_module.MarketConfig(32, (), (100,) * 4)
    with pytest.warns(UserWarning, match=f"silent for up to 1,... ticks .* training: '{B}'$"):
        model.predict(TICKS[(TICKS["symbol"] != B) | (TICKS.groupby("symbol").cumcount() < 20)])


@pytest.mark.parametrize("together", [True, False])
def test_a_known_symbol_on_another_scale_is_warned_of(together):
    model = MODEL if together else replace(MODEL, market=None)
    for factor in (100, 0.01):
        with pytest.warns(UserWarning, match=f"of '{B}' are .* times those of training"):
            model.predict(scaled(TICKS, np.where(TICKS["symbol"] == B, factor, 1)[:, None]))


def test_a_missing_feature_is_warned_of_but_not_what_only_the_context_has():
    ticks = TICKS.assign(mine=np.random.default_rng(0).normal(size=len(TICKS)))
    ticks.loc[ticks["symbol"] != D, ["trade_px", "trade_sz", "trade_side", "bid_px_01"]] = (
        np.nan,
        0,
        0,
        np.nan,
    )
    model = market_model(ticks, context=[D], own=["mine"])
    with warnings.catch_warnings(action="error"):
        model.predict(ticks)
        model.predict(scaled(ticks, np.where(ticks["symbol"] == D, 100, 1)[:, None]))  # its unit is not used
    with pytest.warns(UserWarning, match="unlike those of training: mine is missing"):
        model.predict(ticks.assign(mine=np.nan))


def test_a_folder_through_a_temporary_file_gives_the_same(tmp_path, monkeypatch):
    TICKS.to_parquet(tmp_path / "ticks.parquet")
    folder = mt.convert_ticks(tmp_path / "ticks.parquet", tmp_path / "converted")
    expected = MODEL.predict(folder[:])
    monkeypatch.setattr(merged, "_IN_MEMORY", 1000)
    monkeypatch.setattr(merged.Merged.in_order, "__defaults__", (300,))
    assert MODEL.predict(folder).equals(expected)
    monkeypatch.setattr("ma_transformer.forecaster._TABLE", 500)
    MODEL.predict(folder, out=tmp_path / "out.parquet")
    assert gap(pd.read_parquet(tmp_path / "out.parquet")[MODEL.outputs], expected) < 1e-4


def test_a_saved_model_forecasts_the_same_and_a_damaged_one_is_refused(tmp_path):
    MODEL.save(path := tmp_path / "model.safetensors")
    loaded = mt.load(path)
    assert loaded.predict(TICKS).equals(FORECAST)
    assert (loaded.symbols, loaded.context, loaded.together) == ([A, B, C, D], [D], True)
    for fault in ({"context": ["NEW"]}, {"window": 0}, {"heads": 5}, {"width": 32}, {"silences": []}):
        description, tensors = read_tensors(path, "model", 2)
        description["market"] |= fault
        write_tensors(tmp_path / "bad.safetensors", "model", 2, description, tensors)
        with pytest.raises(ValueError, match="not a usable model"):
            mt.load(tmp_path / "bad.safetensors")


@pytest.mark.filterwarnings("error")
def test_the_audit_passes_it():
    assert mt.audit(MODEL, TICKS, cuts=2).leaks == []

"""Fitting several symbols, pooled and together."""

import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from markets import TINY, gap, quick_fit
from together import A, B, C, market, reordered, trades_alone
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.cli import app
from ma_transformer.research import who_leads
from ma_transformer.train import together

SMALL = market(4500, 3, levels=1)


def ics(model, ticks):
    return mt.evaluate(model.predict(ticks), ticks, by="symbol")["ic"].droplevel("horizon")


@pytest.mark.parametrize("leader", ["quotes", "trades"])
def test_a_planted_lead_is_found(leader):
    ticks, test = (mt.simulate_ticks(30_000, n, signal=0, symbols=2, levels=1, lead="1s") for n in (0, 1))
    if leader == "trades":
        ticks, test = trades_alone(ticks, A), trades_alone(test, A)
    model = quick_fit(ticks, 10, together=True, context=A, epochs=8)
    assert ics(model, test)[B] > 0.15  # chance gives 0.03
    found = who_leads(model, test).table.loc[B, A]
    assert found["share"] > 0.2 and found["sign"] == 1 and 0.5 < found["lead"] < 2


def test_independent_random_walks_give_nothing():
    ticks, test = (mt.simulate_ticks(30_000, n, signal=0, symbols=3, levels=1) for n in (0, 1))
    with warnings.catch_warnings(action="ignore"):  # their sessions end at different times
        assert ics(quick_fit(ticks, 10, together=True), test).abs().max() < 0.08


def test_the_order_of_the_symbols_and_a_folder_make_the_same_market_layer(tmp_path):
    model = quick_fit(SMALL, together=True, context=[A])
    assert (model.symbols, model.context) == ([A, B, C], [A]) and "together" in repr(model)
    assert (
        quick_fit(reordered(SMALL, [B, A, C]), together=True, context=[A])
        .predict(SMALL)
        .equals(model.predict(SMALL))
    )
    SMALL.to_parquet(tmp_path / "ticks.parquet")
    folder = mt.convert_ticks(tmp_path / "ticks.parquet", tmp_path / "converted")
    assert gap(quick_fit(folder, together=True, context=[A]).predict(SMALL), model.predict(SMALL)) < 1e-3


def test_without_context_the_first_stage_is_the_pooled_fit():
    first_stage = replace(quick_fit(SMALL, together=True, epochs=1), market=None)
    assert first_stage.predict(SMALL).equals(quick_fit(SMALL, epochs=1).predict(SMALL))


def test_context_leaves_each_symbols_scale_and_bounds_as_they_are():
    ticks, quotes = SMALL.copy(), ["bid_px_00", "ask_px_00"]
    further = 19 * (ticks[quotes].mean(axis=1) - 200) * (ticks["symbol"] == B)  # around the same spread
    ticks[quotes] = ticks[quotes].add(further, axis=0)
    pooled = quick_fit(ticks, epochs=1).features.symbols
    assert pooled[1].scale > 5 * pooled[0].scale
    assert quick_fit(ticks, together=True, context=[A], epochs=1).features.symbols == pooled


SCRIPT = """
import os, sys
from markets import quick_fit
from together import A, market

for batch in (1024, 256):  # the second is one crop, so a process has nothing to do
    settings = {"together": True, "context": [A], "epochs": 1, "batch_ticks": batch}
    model = quick_fit(market(4500, 3, levels=1), 10, checkpoint=f"{sys.argv[1]}/fit{batch}", **settings)
    model.save(f"{sys.argv[1]}/model{batch}-{os.environ['RANK']}")
"""


@pytest.mark.heavy
def test_two_processes_under_torchrun_match_one(tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    launch = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    paths = os.pathsep.join(map(str, [Path(mt.__file__).parents[1], Path(__file__).parents[2]]))
    done = subprocess.run(
        [sys.executable, "-m", *launch, tmp_path / "fit.py", tmp_path],
        env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    for batch in (1024, 256):
        one = quick_fit(SMALL, 10, together=True, context=[A], epochs=1, batch_ticks=batch)
        first, second = (mt.load(tmp_path / f"model{batch}-{rank}").predict(SMALL) for rank in range(2))
        assert one.market.head.weight.any() and first.equals(second) and gap(first, one.predict(SMALL)) < 1e-2


def test_several_gpus_are_refused_before_training(monkeypatch):
    monkeypatch.setattr("ma_transformer.train.fit.join_processes", lambda _: torch.device("cuda"))
    monkeypatch.setattr(together, "process_rank", lambda: (0, 2))
    with pytest.raises(ValueError, match="cannot train on several GPUs"):
        quick_fit(SMALL, together=True)


def test_a_fit_stopped_in_its_second_stage_goes_on_to_the_same_model(tmp_path, monkeypatch):
    for name, value in {"_SPAN": 500, "_POOL_SPANS": 2, "_MOST_TRAIN": 2000, "_STRETCH": 300}.items():
        monkeypatch.setattr(together, name, value)
    expected, save = quick_fit(SMALL, together=True), together.save_trainer

    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(together, "save_trainer", stop)
        quick_fit(SMALL, together=True, checkpoint=tmp_path / "fit")
    resumed = quick_fit(SMALL, together=True, checkpoint=tmp_path / "fit")
    assert len(resumed.training["market"]["history"]) > 2
    assert resumed.predict(SMALL).equals(expected.predict(SMALL))


@pytest.mark.parametrize(
    "settings",
    [
        {"labels": "classes"},
        {"labels": "volatility", "quantiles": (0.1, 0.9)},
        {"config": {"mixer": "linoss"}},
    ],
)
def test_other_targets_and_configs_stream_as_they_predict(settings):
    model = quick_fit(SMALL, together=True, epochs=1, **settings)
    assert gap(model.stream().replay(SMALL), model.predict(SMALL)) < 1e-3
    assert model.training["market"]["history"][0]["valid_loss"] < model.training["market"]["alone"] + 0.01


def test_init_and_walk_forward_carry_on_together():
    model = None
    for train, valid, test in mt.walk_forward(SMALL, 2):
        settings = (
            {"init": model} if model else {"together": True, "context": [A], "config": mt.ModelConfig(**TINY)}
        )
        model = mt.fit(train, valid, 10, epochs=1, **settings)
        assert (
            model.context == [A] and model.predict(test)["h10"].notna().sum() == (test["symbol"] != A).sum()
        )


@pytest.mark.parametrize(
    ("ticks", "settings", "message"),
    [
        (SMALL, {"context": [A]}, "only with together=True"),
        (SMALL, {"together": True, "context": ["SPY"]}, "context names 'SPY'"),
        (SMALL, {"together": True, "context": [A, B, C]}, "nothing to forecast"),
        (SMALL, {"together": True, "context": SMALL}, "context must name symbols"),
        (SMALL, {"together": "yes"}, "together must be True or False"),
        (pd.concat([SMALL, SMALL[:50].assign(session=9)]), {"together": True}, "train: two sessions of"),
        (SMALL[:1500], {"together": True}, "needs several symbols"),
    ],
)
def test_bad_arguments_are_named(ticks, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick_fit(ticks, **settings)


def test_a_symbol_that_first_comes_in_validation_is_left_out():
    train, valid, _ = mt.split(SMALL)
    with pytest.warns(UserWarning, match=f"train lacks '{C}'"):
        model = mt.fit(train[train["symbol"] != C], valid, 10, together=True, epochs=1)
    assert model.symbols == [A, B]


def test_trades_alone_outside_the_context_and_context_absent_from_validation_are_warned_of():
    with pytest.warns(UserWarning, match=f"no bid and ask of '{A}'.*context=") as caught:
        quick_fit(trades_alone(SMALL, A), together=True, epochs=1)
    assert Path(caught[0].filename).name == "markets.py"
    train, valid, _ = mt.split(SMALL)
    with pytest.warns(UserWarning, match=f"valid lacks the context '{A}'"):
        together.check_together(True, A, train, valid[valid["symbol"] != A], None, torch.device("cpu"))


def test_clocks_of_different_resolutions_are_warned_of_until_the_feed_is_delayed():
    ticks = market(4500, 3, "1ns", levels=1)
    ticks.loc[coarse := ticks["symbol"] == A, "time"] = ticks["time"].dt.floor("s")
    with pytest.warns(
        UserWarning, match=rf"1s for '{A}'; 1ns for '{B}', '{C}'.*Timedelta\(999999999, 'ns'\)"
    ):
        quick_fit(ticks, together=True, epochs=1)
    ticks.loc[coarse, "time"] += pd.Timedelta(999999999, "ns")
    with warnings.catch_warnings(action="error"):
        quick_fit(ticks, together=True, epochs=1)


def test_a_pooled_model_tells_its_symbols_apart_and_serves_a_new_one():
    ticks = mt.simulate_ticks(30_000, symbols=2, levels=1)
    mirror = ticks["symbol"] == B  # its price goes against its order flow
    ticks.loc[mirror, ["bid_px_00", "ask_px_00"]] = (
        400 - ticks.loc[mirror, ["ask_px_00", "bid_px_00"]].to_numpy()
    )
    ticks = ticks.drop(columns=["trade_px", "trade_sz", "trade_side"])
    model = quick_fit(ticks, 10, epochs=8, config={"width": 32})
    assert model.symbols == [A, B] and not model.together and (ics(model, ticks) > 0.2).all()

    model = quick_fit(mt.simulate_ticks(20_000, symbols=2, levels=1), 10, epochs=3)
    new = mt.simulate_ticks(10_000, seed=1, levels=1)
    assert ics(model, new.assign(symbol="NEW"))["NEW"] > 0.9 * ics(model, new)[A] > 0.2


def test_the_command_line_runs_predicts_and_replays(tmp_path):
    market(9000, 3, levels=1).to_parquet(source := str(tmp_path / "ticks.parquet"))
    model = str(tmp_path / "model.safetensors")
    fit = ["--together", "--context", A, "--epochs", "1", "--horizons", "10", "--config", json.dumps(TINY)]
    for arguments in (
        ["run", source, "--out", str(tmp_path), *fit],
        ["predict", model, source, "--out", str(tmp_path / "out.parquet")],
        ["replay", model, source],
    ):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
    metrics, found = (
        json.loads((tmp_path / "metrics.json").read_text()),
        pd.read_parquet(tmp_path / "out.parquet"),
    )
    assert (metrics["together"], metrics["context"]) == (True, [A])
    assert len({score["n"] for score in metrics["scores"]}) == 1  # the baselines are scored on the same rows
    assert "Who leads whom" in (tmp_path / "report.html").read_text()
    assert np.array_equal(found["h10"].isna(), found["symbol"] == A)


@pytest.mark.parametrize("epochs", [1, 2])
def test_from_two_epochs_on_a_pooled_step_has_each_crop_as_it_is_and_mirrored(epochs, monkeypatch):
    seen, step = [], together.Trainer.step
    monkeypatch.setattr(
        together.Trainer, "step", lambda self, batch, rate: seen.append(batch) or step(self, batch, rate)
    )
    ticks = SMALL.assign(mine=np.random.default_rng(0).normal(size=len(SMALL)))
    config = mt.ModelConfig(**TINY, dropout=0)
    model = mt.fit(*mt.split(ticks)[:2], 10, config=config, features=["mine"], epochs=epochs, batch_ticks=512)
    batch = max(seen, key=lambda each: len(each.x))
    assert len(batch.x) == 4 * epochs
    if epochs == 2:
        mine = [signal.parity for signal in model.features.sources].index(0)  # which the mirror hides
        (x, image), (labels, flipped) = batch.x.chunk(2), batch.labels.nan_to_num().chunk(2)
        assert x[..., mine].any(1).all() and not image[..., mine].any()
        assert labels.any() and labels.equal(-flipped)

"""The main job on the GPU: simulated ticks in, a trained and scored model out, on the CUDA kernels."""

import json

import numpy as np
import pytest
import torch
from markets import ic, other_future, quick_fit
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.cli import app
from ma_transformer.data.simulate import best_score
from ma_transformer.research.deeplob import fit_deeplob
from ma_transformer.train import graphs
from ma_transformer.train.checkpoints import save_checkpoint

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TICKS, TEST = mt.simulate_ticks(60_000), mt.simulate_ticks(30_000, seed=1)


@pytest.fixture(scope="module")
def model():
    return mt.fit(*mt.split(TICKS)[:2], epochs=4, device="cuda")


def test_fit_recovers_the_planted_signal_on_the_cuda_kernels(model):
    assert (model.training["backend"], model.training["precision"]) == ("cuda", "bf16")
    assert (ic(model, TEST) > [0.85, 0.8, 0.7] * best_score(TEST)).all() and mt.last_backend() == "cuda"
    assert sum(model.training["blend"][0][:2]) > 0.4  # the transformer, and not the linear path alone


def test_the_gpu_itself_records_the_engines_kernels():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        quick_fit(TICKS[:3000], epochs=1, device="cuda")
    kernels = {event.key for event in profile.key_averages()}
    ours = [name for name in kernels if "ma_core::cuda" in name and "attention_kernel" in name]
    assert len(ours) >= 3, kernels  # forward, and the two halves of backward
    assert not [name for name in kernels if "fmha" in name or "flash" in name]


def test_the_cpu_forecasts_the_same_from_the_saved_model(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    on_cpu = mt.load(tmp_path / "model.safetensors").predict(TEST)
    assert mt.last_backend() == "cpu"
    np.testing.assert_allclose(model.predict(TEST), on_cpu, atol=1e-3 * on_cpu.std().min())


def test_later_ticks_leave_earlier_forecasts_bit_equal(model):
    assert model.predict(other_future(TEST, 5001))[:5001].equals(model.predict(TEST)[:5001])


@pytest.mark.parametrize(
    "settings",
    [{}, {"labels": "classes"}, {"config": {"pattern": mt.Financial() | mt.TimeWindow("1s"), "decay": True}}],
    ids=["plain", "classes", "far"],
)
def test_the_same_seed_gives_the_same_model(settings):
    first, second = (quick_fit(TICKS, device="cuda", **settings) for _ in range(2))
    assert first.predict(TEST).equals(second.predict(TEST)) and ic(first, TEST)["h10"] > 0.15


def test_a_cuda_graph_replays_the_very_steps_that_python_launches(monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = quick_fit(TICKS, device="cuda").predict(TEST)
    assert len(replays) > 70  # of 84 steps
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 0)
    assert quick_fit(TICKS, device="cuda").predict(TEST).equals(graphed)


def test_a_checkpoint_resumes_to_the_same_model(tmp_path, monkeypatch):
    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    save, settings = save_checkpoint, {"device": "cuda", "checkpoint": tmp_path / "checkpoint"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ma_transformer.train.fit.save_checkpoint", save_and_stop)
        quick_fit(TICKS, **settings)
    assert quick_fit(TICKS, **settings).predict(TEST).equals(quick_fit(TICKS, device="cuda").predict(TEST))


def test_run(tmp_path):
    result = CliRunner().invoke(app, ["run", "--out", str(tmp_path), "--simulate", "60000", "--epochs", "4"])
    assert result.exit_code == 0, result.exception
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["backend"] == "cuda" and metrics["mean_ic"] > 0.7 * metrics["ic"]["best_possible"]["mean"]


def test_deeplob_learns_on_the_gpu():
    train, valid, test = mt.split(TICKS[:30_000])
    forecast = fit_deeplob(train, valid, (10,), epochs=2, device="cuda")(test)
    assert mt.evaluate(forecast, test)["ic"]["h10"] > 0.1

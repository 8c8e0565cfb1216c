"""A checkpoint of version 1, written after three steps on simulated ticks, must keep opening whole."""

from pathlib import Path

import safetensors.torch
import torch

import ma_transformer as mt
from ma_transformer.model.network import Network
from ma_transformer.research.examples import fit_task
from ma_transformer.research.trainer import Trainer

STORED = Path(__file__).with_name("version_1.checkpoint")


def new_trainer():
    task = fit_task(mt.simulate_ticks(3000, levels=1), (10,), "change")
    config = mt.ModelConfig(width=8, layers=1, heads=1, ff_mult=1)
    return Trainer(Network(config, task.features, task.outputs, task.tick_seconds), task, torch.device("cpu"))


def test_every_tensor_of_version_1_reaches_the_trainer(tmp_path):
    trainer = new_trainer()
    history = trainer.resume(STORED, "stored")
    assert trainer.steps == 3 and history == [{"epoch": 1}]
    trainer.save(tmp_path / "again", "stored", history)
    again, stored = (safetensors.torch.load_file(path) for path in (tmp_path / "again", STORED))
    assert any(name.startswith("optimizer.") for name in stored)
    torch.testing.assert_close(again, stored, rtol=0, atol=0)

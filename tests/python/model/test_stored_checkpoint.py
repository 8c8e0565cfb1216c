"""A checkpoint of version 1, written after three steps on simulated ticks, must keep opening whole."""

from pathlib import Path

import torch
from markets import TINY, book

import ma_transformer as mt
from ma_transformer.features.scalers import choose_features
from ma_transformer.features.targets import Change
from ma_transformer.model.container import read_tensors
from ma_transformer.model.network import Network
from ma_transformer.train.checkpoints import read_checkpoint, save_checkpoint
from ma_transformer.train.loader import Loader
from ma_transformer.train.plan import make_plan
from ma_transformer.train.pools import Pools
from ma_transformer.train.rounds import Rounds
from ma_transformer.train.start import Start
from ma_transformer.train.task import fit_task

STORED = Path(__file__).with_name("version_1.checkpoint")


def test_every_tensor_of_version_1_reaches_the_trainer(tmp_path):
    ticks, config = mt.simulate_ticks(3000, levels=1), mt.ModelConfig(width=8, layers=1, heads=1, ff_mult=1)
    saved = read_checkpoint(STORED)
    features, taps = saved.inputs(config, choose_features(ticks), ticks)
    task, cpu = fit_task(ticks, features, (10,), Change()), torch.device("cpu")
    loader = Loader(Pools(ticks, "train"), make_plan(len(ticks), cpu, saved.defaults(len(ticks))), cpu)
    network = Network(config, features, task.outputs, taps=taps)
    saved.resume(rounds := Rounds(task, network, Start(config), loader, task.examples(ticks)))
    assert rounds.trainer.steps == 3 and rounds.history == [{"epoch": 1}]
    save_checkpoint(rounds, tmp_path / "again", {"run": "stored"})
    again, stored = (read_tensors(path, "checkpoint", 2)[1] for path in (tmp_path / "again", STORED))
    assert any(name.startswith("optimizer.") for name in stored)
    torch.testing.assert_close(again, stored | {"ridge": rounds.ridge.sums}, rtol=0, atol=0)


def test_a_run_keeps_its_name(tmp_path):
    "If this changes, `fit` refuses every checkpoint that an earlier release wrote."
    ticks = book([100 + n * n % 7 for n in range(600)], spread=1)
    mt.fit(ticks[:500], ticks[500:], 5, config=mt.ModelConfig(**TINY), epochs=1, checkpoint=tmp_path / "c")
    assert read_tensors(tmp_path / "c", "checkpoint", 2)[0]["run"].startswith("5407583160f8176e")


def test_a_run_of_version_1_stays_one_in_how_it_takes_several_symbols():
    resumed = make_plan(1000, torch.device("cpu"), read_checkpoint(STORED).defaults(1000))
    assert not resumed.by_symbol and resumed.defaults()["by_symbol"] is False  # which the next save holds

"""Tables of more than one pool. The pool is shrunk, so that a few thousand ticks are a large table."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from markets import TINY, gap

import ma_transformer as mt
from ma_transformer.features.reference import reference_averages
from ma_transformer.features.targets import Change
from ma_transformer.model.network import LinearPath, Taps
from ma_transformer.train import plan
from ma_transformer.train.batches import batches, cut_crops
from ma_transformer.train.loader import Loader, Pool
from ma_transformer.train.pools import Pools
from ma_transformer.train.ridge import Ridge
from ma_transformer.train.rounds import Rounds
from ma_transformer.train.task import Examples, fit_task

CPU, ROWS, PIECES = torch.device("cpu"), 12_000, 24
TRAIN, VALID = mt.simulate_ticks(ROWS, levels=2), mt.simulate_ticks(2000, seed=1, levels=2)
IN_PIECES = TRAIN.assign(session=np.arange(ROWS) // (ROWS // PIECES))


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(plan, "POOL_ROWS", 4096)


def fit(train=TRAIN, valid=VALID, **settings):
    return mt.fit(train, valid, 10, config=mt.ModelConfig(**TINY), device="cpu", **{"epochs": 1} | settings)


def test_scalers_and_scales_are_those_of_every_row():
    late = np.where(TRAIN.index >= ROWS - 100, 50.0, 0)
    model = fit(TRAIN.assign(mine=late), VALID.assign(mine=0.0), features=["mine"])
    assert {item.name: item.centre for item in model.features.inputs}["own:mine"] == pytest.approx(
        late.mean()
    )
    sizes = np.sqrt((reference_averages(model.features, IN_PIECES.assign(mine=late))[0] ** 2).mean(0))
    gains = [item.gain for item in model.features.inputs]
    np.testing.assert_allclose(gains * sizes, sizes > 1e-6, rtol=1e-6)
    whole = fit_task(IN_PIECES.assign(mine=late), model.features, (10,), Change())
    assert model.scales[0] == pytest.approx(whole.scales[0])


def test_fit_features_gives_the_inputs_of_the_model():
    assert mt.fit_features(TRAIN) == fit().features


def test_trades_that_begin_late_are_read():
    early = TRAIN.index < ROWS - 100
    assert fit(TRAIN.assign(trade_sz=TRAIN["trade_sz"].mask(early, 0))).features.trades
    assert not fit(TRAIN.assign(trade_sz=0.0)).features.trades


def test_the_ridge_is_that_of_every_row_once(monkeypatch):
    finished, finish = [], Rounds.finish
    monkeypatch.setattr(Rounds, "finish", lambda self: finished.append(self) or finish(self))
    fit(epochs=2)
    task = finished[0].task
    whole = Ridge(task, LinearPath(len(task.features.inputs), 1, Taps()), CPU)
    whole.add([task.examples(IN_PIECES)])
    torch.testing.assert_close(finished[0].ridge.weights, whole.weights)


@pytest.mark.parametrize("row", [0, 3333, 7777, ROWS - 1])
def test_a_checkpoint_is_refused_when_any_training_row_has_changed(row, tmp_path):
    first, changed = fit(checkpoint=tmp_path / "checkpoint"), TRAIN.copy()
    assert fit(checkpoint=tmp_path / "checkpoint").predict(VALID).equals(first.predict(VALID))
    changed.loc[row, "bid_px_01"] -= 0.01
    with pytest.raises(ValueError, match="checkpoint of other ticks or settings"):
        fit(changed, checkpoint=tmp_path / "checkpoint")


def test_a_fit_stopped_inside_its_first_epoch_goes_on_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "POOL_ROWS", 2048)
    whole, score = fit(), Rounds._score
    assert list(whole.history.index) == [0.5, 1]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Rounds, "_score", lambda self, *rest: 1 / 0 if self.history else score(self, *rest))
        fit(checkpoint=tmp_path / "checkpoint")
    assert fit(checkpoint=tmp_path / "checkpoint").predict(VALID).equals(whole.predict(VALID))


def test_settings_that_are_given_are_used_and_the_others_follow_the_size(monkeypatch):
    found = fit(epochs=2, batch_ticks=256, learning_rate=1e-3).training
    assert (found["epochs"], found["batch_ticks"], found["learning_rate"]) == (2, 256, 1e-3)
    monkeypatch.undo()
    small, large, huge = (plan.make_plan(rows, CPU) for rows in (100_000, 4_000_000, 10**8))
    assert small[:3] == (14, 1024, 2e-3) and huge.epochs == 1
    assert large.epochs > 1 and large.batch_ticks > 1024 and large.learning_rate > 2e-3
    on_gpu = [plan.make_plan(rows, torch.device("cuda")).epochs for rows in (100_000, 4_200_000, 10**8)]
    assert on_gpu == [14, 25, 1]


@pytest.mark.parametrize("processes", [2, 3, 9])
@pytest.mark.parametrize("sizes", [(4000,), (500,) * 8])
def test_the_shares_of_a_batch_are_the_batch(sizes, processes):
    task = fit_task(TRAIN, fit().features, (10,), Change())
    whole = Pool(task.examples(TRAIN[:4000]), sizes)

    def made(rank, count):
        rng, pieces = np.random.default_rng(0), list(whole.pieces())
        own = [pieces[n] for n in Pool(whole.examples, sizes, rank, count).own] or pieces
        pool = Pool(Examples(*map(torch.cat, zip(*own, strict=True))), sizes, rank, count)
        return batches(pool, cut_crops(sizes, 256, 1024, rng), task, 0.1, rng)

    for batch, *shares in zip(made(0, 1), *(made(rank, processes) for rank in range(processes)), strict=True):
        together = Examples(*map(torch.cat, zip(*shares, strict=True)))
        ours, theirs = (each.times[:, 0].argsort() for each in (together, batch))
        torch.testing.assert_close(
            [each[ours] for each in together],
            [each[theirs] for each in batch],
            rtol=0,
            atol=0,
            equal_nan=True,
        )


def test_no_bit_of_a_pool_depends_on_the_threads():
    task = fit_task(TRAIN, fit().features, (10,), Change())
    loader, pools = Loader(Pools(TRAIN, "train"), plan.make_plan(ROWS, CPU), CPU), []
    for loader.threads in (1, 3):
        pools.append(next(loader.pools(task, [0])).examples)
    torch.testing.assert_close(*pools, rtol=0, atol=0, equal_nan=True)


SCRIPT = f"""
import json, os, sys
import ma_transformer as mt
from ma_transformer.train import loader, plan

plan.POOL_ROWS, read, piece = 4096, set(), loader.Loader._piece
loader.Loader._piece = lambda self, number: read.add(number) or piece(self, number)
train, valid = mt.simulate_ticks({ROWS}, levels=2), mt.simulate_ticks(2000, seed=1, levels=2)
model = mt.fit(train, valid, 10, config=mt.ModelConfig(**{TINY}), device="cpu", epochs=2)
model.save(f"{{sys.argv[1]}}/model{{os.environ['RANK']}}")
json.dump(sorted(read), open(f"{{sys.argv[1]}}/read{{os.environ['RANK']}}", "w"))
"""


@pytest.mark.heavy
def test_two_processes_match_one_and_each_reads_half(tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    launch = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    done = subprocess.run(
        [sys.executable, "-m", *launch, tmp_path / "fit.py", tmp_path],
        env=os.environ | {"PYTHONPATH": str(Path(mt.__file__).parents[1]), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and "deprecated" not in done.stderr, done.stderr
    first, second = (set(json.loads((tmp_path / f"read{rank}").read_text())) for rank in range(2))
    assert first | second == set(range(PIECES)) and first & second == {0} and len(first) == PIECES // 2

    one, two = fit(epochs=2), mt.load(tmp_path / "model1")
    assert two.features == one.features and gap(two.predict(VALID), one.predict(VALID)) < 1e-3
    np.testing.assert_allclose(two.history, one.history, rtol=1e-4)

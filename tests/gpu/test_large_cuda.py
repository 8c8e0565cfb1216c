"""The path that feeds a GPU: staged inputs, pieces on threads, pools that stay, and a threaded `predict`."""

import numpy as np
import pytest
import torch
from markets import gap, ic, other_future

import ma_transformer as mt
from ma_transformer import forecaster
from ma_transformer.data.simulate import best_score
from ma_transformer.features import inputs
from ma_transformer.train import plan
from ma_transformer.train.loader import Loader
from ma_transformer.train.rounds import Rounds

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TRAIN, VALID, TEST = (mt.simulate_ticks(rows, seed) for seed, rows in enumerate((160_000, 20_000, 30_000)))


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(plan, "POOL_ROWS", 2**13)
    monkeypatch.setattr(inputs, "_STAGED_ROWS", 700)


def fit(train=TRAIN, **settings):
    return mt.fit(train, VALID, epochs=2, device="cuda", **settings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_staged_inputs_are_those_of_the_host(dtype):
    features = mt.fit_features(TEST)
    x, unit = inputs.Featurizer(features, 2).on(torch.device("cuda"), TEST, dtype)
    expected, expected_unit = inputs.Featurizer(features)(TEST)
    assert x.cpu().equal(torch.from_numpy(expected).to(dtype)) and (unit == expected_unit).all()


def test_a_large_table_is_learnt_and_the_same_from_disk_and_without_room_on_the_gpu(tmp_path, monkeypatch):
    prepared, piece = [], Loader._piece
    monkeypatch.setattr(Loader, "_piece", lambda self, number: prepared.append(number) or piece(self, number))
    model = fit()
    assert (ic(model, TEST) > [0.85, 0.8, 0.7] * best_score(TEST)).all()
    assert prepared.count(1) == 2  # for the survey and the first epoch

    mt.convert_ticks(TRAIN, tmp_path / "ticks")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert fit(mt.open_ticks(tmp_path / "ticks")).predict(TEST).equals(model.predict(TEST))
    assert prepared.count(1) == 2 + 3


def test_a_fit_stopped_inside_its_first_epoch_goes_on_to_the_same_model(tmp_path, monkeypatch):
    score = Rounds._score
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Rounds, "_score", lambda self, *rest: 1 / 0 if self.history else score(self, *rest))
        fit(checkpoint=tmp_path / "checkpoint")
    assert fit(checkpoint=tmp_path / "checkpoint").predict(TEST).equals(fit().predict(TEST))


def test_predict_in_many_tables_equals_the_stream_and_keeps_the_past(monkeypatch):
    model, ticks = fit(), mt.simulate_ticks(30_000, seed=3, symbols=2, sessions=2)
    monkeypatch.setattr(forecaster, "_TABLE", 2000)
    whole = model.predict(ticks)
    assert gap(whole, model.stream().replay(ticks)) < 1e-3
    assert model.predict(other_future(ticks, 20_001))[:20_001].equals(whole[:20_001])
    assert model.predict(ticks.drop(np.arange(333, 15_000)))[333:].equals(whole[15_000:])

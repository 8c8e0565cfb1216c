"The mixers 'linoss' and 'hybrid', from training to the stream."

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from markets import gap, random_model, small_model

import ma_transformer as mt
from ma_transformer.features.inputs import Featurizer
from ma_transformer.model.inference import predict_tables

each_mixer = pytest.mark.parametrize("mixer", ["linoss", "hybrid"])
TICKS = mt.simulate_ticks(9500, seed=5, sessions=2)


@each_mixer
def test_a_trained_model_passes_the_audit_and_is_saved_whole(mixer, tmp_path):
    model = small_model(mixer=mixer)
    assert model.training["backend"] == "cpu" and "oscillators" in repr(model)
    assert mt.audit(model, TICKS[:5000], cuts=2).leaks == []
    model.save(tmp_path / "model.safetensors")
    loaded, forecast = mt.load(tmp_path / "model.safetensors"), model.predict(TICKS)
    assert loaded.config.mixer == mixer and loaded.predict(TICKS).equals(forecast)
    assert gap(mt.Stream(loaded).replay(TICKS), forecast) < 1e-3


ANY_ORDER = ("attention", "linoss", "attention", "linoss")


@pytest.mark.parametrize("mixer", ["linoss", "hybrid", ANY_ORDER], ids=str)
def test_pieces_and_tables_equal_one_pass_over_each_session(mixer):
    model = random_model(TICKS, width=16, layers=4, mixer=mixer)
    whole = []
    for _, session in TICKS.groupby("session"):
        x, unit = Featurizer(model.features)(session)
        whole.append(
            model.network(torch.from_numpy(x)[None])[0].detach().numpy() * model.scales * unit[:, None]
        )
    expected = pd.DataFrame(np.concatenate(whole), TICKS.index, model.outputs)
    join = int((TICKS["session"] == TICKS["session"].iloc[0]).sum())
    cuts = [0, 1, 4200, join, join + 30, len(TICKS)]
    tables = (TICKS[start:end] for start, end in itertools.pairwise(cuts))
    assert gap(model.predict(TICKS), expected) < 1e-4
    assert gap(pd.concat(part for _, part in predict_tables(model, tables)), expected) < 1e-4


@each_mixer
def test_later_ticks_change_no_bit_of_a_forecast(mixer):
    model = random_model(TICKS, width=16, mixer=mixer)
    assert model.predict(TICKS[:4500]).equals(model.predict(TICKS)[:4500])


@pytest.mark.parametrize(
    "config",
    [
        {"mixer": "linoss", "width": 1, "heads": 1, "layers": 1},
        {"mixer": ANY_ORDER, "width": 8, "layers": 4},
        {"mixer": "linoss", "width": 21, "heads": 1, "layers": 3},
        {"mixer": "hybrid", "width": 64, "layers": 3, "pattern": mt.Financial(20, 100, 4, 3), "decay": True},
    ],
    ids=str,
)
def test_the_stream_equals_batch_and_resumes_from_a_snapshot(config):
    model, ticks = random_model(TICKS, **config), TICKS[4000:5500]
    first, second = mt.Stream(model), mt.Stream(model)
    head = first.replay(ticks[:300])
    second.restore(first.snapshot())
    assert gap(pd.concat([head, second.replay(ticks[300:], resume=True)]), model.predict(ticks)) < 1e-4


def test_the_slowest_and_the_wildest_modes_do_not_drift():
    ticks = mt.simulate_ticks(100_000, levels=1, sessions=1)
    model = random_model(ticks[:5000], width=12, layers=1, mixer="linoss")
    oscillators = model.network.encoder.blocks[0].mixer
    oscillators.log_rate.data = torch.tensor([-1e30, -1e30, -1e30, -1e30, 1e30, 0])
    oscillators.logit_angle.data = torch.tensor([-1e30, -5, 0, 3, 1e30, 0])
    found, expected = mt.Stream(model).replay(ticks), model.predict(ticks)
    assert gap(found, expected) < 1e-2
    assert gap(found[-20_000:], expected[-20_000:]) < 3 * gap(found[:20_000], expected[:20_000])


def test_a_stream_is_warm_once_its_slowest_mode_has_settled():
    model = random_model(TICKS, width=4, mixer="hybrid", pattern=mt.Window(9))
    model.network.encoder.blocks[0].mixer.log_rate.data = torch.tensor([0.0, math.log(0.1)])
    stream, needed = (
        mt.Stream(model),
        8192 + 9 + math.ceil(5 / (0.1 + 1 / 512)),
    )  # the features, then the layers
    ticks = mt.simulate_ticks(needed + 1, sessions=1)
    stream.replay(ticks[:needed])
    assert not stream.warm
    stream.replay(ticks[needed:], resume=True)
    assert stream.warm


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"mixer": "mamba"}, "mixer must be"),
        ({"mixer": ANY_ORDER}, "one for each of the 2 layers"),
        ({"mixer": "hybrid", "layers": 1}, "at least 2 layers"),
        ({"mixer": "linoss", "decay": True}, "pattern and decay are attention's"),
        ({"mixer": "linoss", "pattern": mt.Window(5)}, "pattern and decay are attention's"),
    ],
)
def test_settings_that_cannot_apply_are_refused(config, message):
    with pytest.raises(ValueError, match=message):
        mt.ModelConfig(**config)

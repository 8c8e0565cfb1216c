"A swapped stream against `predict` of the new model on the whole session."

import pickle
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from markets import gap, quick_fit, random_model, small_model

import ma_transformer as mt

TICKS = mt.simulate_ticks(9400, seed=3, sessions=1)
OTHER = mt.simulate_ticks(1000, seed=4)  # for other scalers
OLD = random_model(TICKS[:500], width=8)


def swapped(new, at, old=OLD, **settings):
    stream = old.stream(**settings)
    if at:
        stream.replay(TICKS[:at])
    stream.swap(new)
    return stream


def gap_after(stream, new, at):
    return gap(stream.replay(TICKS[at : at + 300], resume=True), new.predict(TICKS[: at + 300])[at:])


@pytest.mark.parametrize("at", [0, 1, 1024, 2048, 2049, 5000])
def test_the_new_model_forecasts_as_if_it_had_run_all_along(at):
    new = random_model(OTHER, width=16, layers=3, seed=1, decay=True)
    stream = swapped(new, at)
    assert stream.ticks == at and gap_after(stream, new, at) < 1e-4


@pytest.mark.parametrize(
    "config, kept",
    [
        ({"pattern": mt.TimeWindow("2s")}, 0),
        ({"pattern": mt.BlockSparse(24) & mt.Causal()}, 0),
        ({"pattern": mt.Financial(16, 400, 2, 3)}, 2500),
        ({"mixer": "hybrid", "residual": "mhc", "experts": 3}, 4000),
        ({"pattern": mt.BigBird(8, 2, 3, 16) & mt.Causal()}, 9000),
    ],
    ids=str,
)
def test_every_kind_of_layer(config, kept):
    new = random_model(OTHER, width=8, seed=1, **config)
    assert gap_after(swapped(new, 9000, swap_ticks=kept), new, 9000) < 1e-3


def test_warm_lasts_unless_the_new_model_remembers_what_was_not_kept():
    new = random_model(OTHER, width=8, seed=1)
    inputs = [replace(item, span=2000) if item.span == 1024 else item for item in new.features.inputs]
    assert swapped(new, 9000).warm
    assert not swapped(replace(new, features=replace(new.features, inputs=tuple(inputs))), 9000).warm
    assert not swapped(random_model(OTHER, width=8, pattern=mt.Window(2000)), 9000).warm


def test_outputs_snapshots_and_pickles_follow_the_new_model():
    new = small_model("classes").quantize()
    stream, restored = swapped(new, 3000, weights="float16"), new.stream()
    restored.restore(stream.snapshot())
    twins = restored, pickle.loads(pickle.dumps(stream))
    expected = stream.replay(TICKS[3000:3100], resume=True)
    assert (
        list(expected) == new.outputs and expected.attrs == {"labels": "classes"} and "INT4" in repr(stream)
    )
    assert all(twin.replay(TICKS[3000:3100], resume=True).equals(expected) for twin in twins)


def test_a_model_that_does_not_fit_is_refused_and_changes_nothing():
    stream = OLD.stream(max_cache=100)
    stream.replay(TICKS[:200])
    before = stream.snapshot()
    with pytest.raises(ValueError, match="reads mine where the old one reads nothing"):
        stream.swap(random_model(OTHER.assign(mine=1.0), own=("mine",), width=8))
    with pytest.raises(ValueError, match="max_cache = 100"):
        stream.swap(random_model(OTHER, width=8, pattern=mt.Causal()))
    with pytest.raises(TypeError, match="what fit or load returned"):
        stream.swap("model.safetensors")
    assert stream.snapshot() == before


def test_a_snapshot_of_version_1_has_no_ticks_to_run_again_but_keeps_its_features():
    stored = Path(__file__).parents[2] / "promises" / "version_1"
    model, ticks = mt.load(stored / "int4.safetensors"), pd.read_parquet(stored / "ticks.parquet")[1300:]
    new, stream = random_model(ticks, width=8, pattern=mt.Window(3)), model.stream()
    stream.restore((stored / "int4.snapshot").read_bytes())
    stream.swap(new)
    assert gap(stream.replay(ticks[150:], resume=True)[6:], new.predict(ticks)[156:]) < 1e-4


@pytest.mark.parametrize(("at", "most"), [(500, 1e-3), (9000, 0.01)])
def test_quantiles_keep_their_width(at, most):
    model = quick_fit(TICKS[:3000], 10, quantiles=(0.1, 0.9), epochs=1)
    assert gap_after(swapped(model, at, old=model), model, at) < most

"A wrong argument is refused by name, before any work is done."

import numpy as np
import pytest
from markets import random_walk

import ma_transformer as mt
from ma_transformer.research import Recipe, attention_by_lag, fit_classifier

TICKS = random_walk(600)
PARTS, FORECAST = mt.split(TICKS), TICKS["bid_sz_00"].rename("h10")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mt.evaluate(FORECAST, TICKS, threshold="wide"), "threshold must be a number"),
        (lambda: mt.evaluate(FORECAST, TICKS, by=["hour"]), "by must be one name"),
        (lambda: mt.baselines(*PARTS, which=None), "no baseline None"),
        (lambda: mt.baselines(*PARTS, seed=-1), "seed must be"),
        (lambda: mt.baselines(*PARTS, device="gpu"), "device must be"),
        (lambda: mt.audit(abs, TICKS, seed=0.5), "seed must be"),
        (lambda: mt.load(None), "path must be"),
        (lambda: mt.Stream("model.safetensors"), "model must be what fit or load returned"),
        (lambda: attention_by_lag(None, TICKS), "model must be what fit or load returned"),
        (lambda: Recipe(stride=0), "stride must be at least 1"),
        (lambda: Recipe(learning_rate=0), "learning_rate must be positive"),
        (lambda: fit_classifier(TICKS), "train must be a UEA data set"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_numpy_numbers_are_numbers():
    assert mt.ModelConfig(dropout=np.float32(0.25)) == mt.ModelConfig(dropout=0.25)

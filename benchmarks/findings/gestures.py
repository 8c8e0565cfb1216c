"""Test accuracy on UWaveGestureLibrary, with the UEA archive's own split."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ma_transformer.data import UEA
from ma_transformer.series.classify import Recipe, fit_classifier

from ..store import Finding
from ..tables import cell, markdown_table
from .job import Job, Values
from .samples import Setup

SEEDS = range(5)
RECIPE = Recipe(stride=5, steps=1500, options={"theta_max": 1.0})  # chosen on halves of the training file


def _files(setup: Setup) -> tuple[UEA, UEA]:
    root, name = setup.samples / "uea", "UWaveGestureLibrary"
    return UEA(root, name, "train"), UEA(root, name, "test")


def dlinoss(setup: Setup, seed: int) -> Values:
    "D-LinOSS, trained with RECIPE."
    train, test = _files(setup)
    recipe = replace(RECIPE, steps=10) if setup.quick else RECIPE
    return {"accuracy": fit_classifier(train, recipe=recipe, seed=seed, device=setup.device).accuracy(test)}


def warped_distances(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    "For each pair from two [series, steps, channels]: the least sum of squared distances along a warping."
    least = np.full((second.shape[1] + 1, len(first), len(second)), np.inf)
    least[0] = 0
    steps = second.transpose(1, 2, 0)
    for step in first.transpose(1, 0, 2):
        costs = (step**2).sum(1)[:, None] - 2 * step @ steps + (steps**2).sum(1)[:, None]
        least[1:], least[0] = np.minimum(least[1:], least[:-1]), np.inf
        for n, cost in enumerate(costs):
            least[n + 1] = cost + np.minimum(least[n + 1], least[n])
    return np.asarray(least[-1])


def warping(setup: Setup) -> Values:
    "The nearest neighbour under dynamic time warping of all channels together, with no window."
    train, test = ([part[n] for n in range(8 if setup.quick else len(part))] for part in _files(setup))
    known, unknown = (np.array([item["values"].numpy() for item in part], float) for part in (train, test))
    nearest = np.concatenate([warped_distances(some, known).argmin(1) for some in np.array_split(unknown, 8)])
    return {
        "accuracy": np.mean(
            [train[n]["label"] == item["label"] for n, item in zip(nearest, test, strict=True)]
        )
    }


FINDINGS = {"gestures": [Job(warping), *(Job(dlinoss, (seed,)) for seed in SEEDS)]}


def gestures_table(gestures: Finding) -> str:
    seeds = 100 * np.array([gestures.mean("accuracy", "dlinoss", seed) for seed in SEEDS])
    lines = [
        ["D-LinOSS, mean of five seeds", cell(seeds.mean(), ".1f")],
        ["each seed", cell(seeds, ".1f")],
        ["nearest neighbour, dynamic time warping", cell(100 * gestures.mean("accuracy", "warping"), ".1f")],
    ]
    return markdown_table(["UWaveGestureLibrary", ">test accuracy, %"], lines)

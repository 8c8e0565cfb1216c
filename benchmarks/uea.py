"""python benchmarks/uea.py ROOT NAME: test accuracy on the archive's split, into benchmarks/uea-NAME.json.

D-LinOSS is trained with RECIPE from five seeds. The rival is the nearest neighbour under
dynamic time warping of all channels together, with no window, as aeon has it (the extra `uea`).
"""

import dataclasses
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch

from ma_transformer.bench.machine import describe
from ma_transformer.data import UEA
from ma_transformer.data.series.extras import require
from ma_transformer.research.classify import Recipe, fit_classifier

RECIPE = Recipe(stride=5, steps=1500, options={"theta_max": 1.0})  # chosen for UWaveGestureLibrary


def nearest_neighbour(train: UEA, test: UEA) -> float:
    distances = require("aeon.distances", "uea", "The rival").dtw_pairwise_distance
    series = ([sample["values"].T.double().contiguous().numpy() for sample in part] for part in (test, train))
    nearest = distances(*series).argmin(1)
    return float(
        np.mean([train[n]["label"] == sample["label"] for n, sample in zip(nearest, test, strict=True)])
    )


def main(root: str, name: str) -> None:
    train, test = UEA(root, name, "train"), UEA(root, name, "test")
    result = {"version": 1, "name": name, "train": len(train), "test": len(test)}
    result |= {"machine": describe(torch.device("cpu"))["label"], "recipe": dataclasses.asdict(RECIPE)}
    result |= {"dtw": nearest_neighbour(train, test), "dlinoss": {}}
    start = time.process_time()
    for seed in range(5):
        result["dlinoss"][seed] = fit_classifier(train, recipe=RECIPE, seed=seed).accuracy(test)
    result["cpu_seconds_per_seed"] = round((time.process_time() - start) / 5)
    text = json.dumps(result, indent=1)
    Path(__file__).with_name(f"uea-{name}.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)

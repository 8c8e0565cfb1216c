"""python benchmarks/mixers.py NAME=TICKS...: each mixer's IC and latency, for the findings page.

Each model is `fit` with the defaults on the first 70% of the regular hours, and scored on the last 20%. The
models are kept in outputs/mixers, so that a second run, on a quiet machine, only scores and times them.
"""

import sys
from pathlib import Path

import numpy as np

import ma_transformer as mt

KEPT = Path(__file__).parents[1] / "outputs" / "mixers"


def measure(name: str, source: str) -> None:
    train, valid, test = mt.split(mt.regular_hours(mt.read_ticks(source)))
    for mixer in ("attention", "linoss", "hybrid"):
        if not (path := KEPT / f"{name}-{mixer}.safetensors").exists():
            mt.fit(train, valid, config=mt.ModelConfig(mixer=mixer), device="cpu").save(path)
        model = mt.load(path)
        forecast, stream = model.predict(test), mt.Stream(model)
        gap = ((stream.replay(test) - forecast).abs().max() / forecast.std()).max()
        median, tail = np.percentile(stream.latencies(test), [50, 99])
        print(
            f"{name} {mixer}: IC {mt.evaluate(forecast, test)['ic'].mean():.4f}; a push {median:.1f} µs, "
            f"{tail:.1f} at the 99th percentile; state {stream.nbytes:,} bytes; stream off by {gap:.0e} sd; "
            f"leaks: {mt.audit(model, test[:6000], cuts=2).leaks}"
        )


if __name__ == "__main__":
    if not sys.argv[1:] or not all("=" in word for word in sys.argv[1:]):
        sys.exit(__doc__)
    for word in sys.argv[1:]:
        measure(*word.split("=", 1))

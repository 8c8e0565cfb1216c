"""The runs of `ma-transformer bench` that the docs show. A suite with its usual flags needs no entry here."""

from ma_transformer.bench.suites import SUITES

_LENGTH = "--sweep length=1000,10000,100000,1000000"
_GPU_PEERS = "--peer flash2,cudnn-window"  # Flex would compile anew for each point

# The arguments of a run, by its name and its device. It does not run on a device that is left out.
RUNS: dict[str, dict[str, str]] = {
    **{suite: {"cpu": suite, "cuda": suite} for suite in SUITES},
    "length": {
        "cpu": f"attention --peer sdpa-chunks,sdpa-mask {_LENGTH}",
        "cuda": f"attention {_GPU_PEERS} {_LENGTH}",
    },
    "sweeps": {
        "cpu": "attention --peer sdpa-chunks --sweep window --sweep dim --sweep ragged",
        "cuda": f"attention {_GPU_PEERS} --sweep window=32,64,256,1024 --sweep dim=16,64,128"
        " --sweep ragged=1001,4097",
    },
    "train": {"cpu": "train --repeats 20", "cuda": "train --repeats 20"},
    "fit": {
        "cpu": "fit --workload table,predict --repeats 2",
        "cuda": "fit --workload folder,table,predict --repeats 2",
    },
    "read": {"cpu": "read --repeats 10"},
    "stream": {"cpu": "stream"},
    "feed": {"cpu": "stream --workload feed"},
    "mhc": {"cuda": "mhc"},
}

# On a GPU, Flex and torch.compile work for many seconds at each shape. These run side by side before anything
# is timed, to fill PyTorch's cache on disk.
PRECOMPILE: dict[str, list[str]] = {
    "attention": [
        f"attention --peer flex --workload {name}"
        for name in ("tick", "long", "dilated", "timed", "financial", "causal", "tick-fp32")
    ],
    "train": [
        f"train --peer {peer} --workload {name}"
        for peer in ("flex", "compiled")
        for name in ("default", "medium", "large")
    ],
    "shapes": ["shapes --peer flex --workload padding"],
    "mhc": [
        *(f"mhc --workload pre-{size}" for size in ("small", "medium", "large", "huge")),
        *(f"mhc --workload layer-{size}" for size in ("small", "large", "huge")),
    ],
}

"""python benchmarks/memory.py [TICKS...]: peak memory of `convert_ticks`, and of one epoch over its folder.

Each step is a process of its own. The ticks are simulated in chunks, and the folder is deleted afterwards.
"""

import resource
import subprocess
import sys
import tempfile
import time


def convert(folder: str, ticks: int) -> None:
    import ma_transformer as mt
    from ma_transformer.data.simulate import simulate_chunks

    mt.convert_ticks(simulate_chunks(ticks, symbols=2, levels=1), folder)


def epoch(folder: str, ticks: int) -> None:
    import ma_transformer as mt

    train, valid, _ = mt.split(mt.open_ticks(folder))
    config = mt.ModelConfig(width=8, layers=1, heads=1, ff_mult=1, pattern=mt.Window(15))
    model = mt.fit(train, valid, 10, config=config, epochs=1, batch_ticks=8192, device="cpu")
    print(f"  trained for {model.history.index[-1]:.2f} of an epoch")


STEPS = {"convert": convert, "epoch": epoch}

if sys.argv[1:2] and sys.argv[1] in STEPS:
    step, folder, ticks = sys.argv[1:]
    start = time.perf_counter()
    STEPS[step](folder, int(ticks))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{step}, {int(ticks):,} ticks: {peak / 1e6:,.0f} MB, {time.perf_counter() - start:.0f} s")
else:
    for ticks in sys.argv[1:] or ["5000000", "50000000"]:
        with tempfile.TemporaryDirectory() as scratch:
            for step in STEPS:
                subprocess.run([sys.executable, __file__, step, f"{scratch}/ticks", ticks], check=True)

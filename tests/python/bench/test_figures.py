"""The page's tables and plots, from made-up results of a GPU on which not everyone ran."""

import matplotlib.pyplot as plt
import pytest

from benchmarks import plots, tables
from benchmarks.store import read_timings
from ma_transformer.bench import Results

SIZES = {"batch": 8, "seq": 128, "heads": 2, "dim": 32}


def row(case, who, ms=None, phase="forward", **more):
    rates = {"gb_per_s": 100 / (ms or 1), "gflop_per_s": 3000 / (ms or 1), "ceiling_share": 0.5}
    measures = {"ms": ms, "ms_p25": ms, "ms_p75": ms, **rates} if ms else {"failure": "Error: a | `b`"}
    role = "ours" if who == "ours" else "peer"
    return {"case": case, "params": SIZES, "contender": who, "role": role, "phase": phase, **measures, **more}


@pytest.fixture
def timings_of(tmp_path):
    def timings_of(*runs, suite="attention"):
        ceilings = {
            "gb_per_s": 400,
            "gflop_per_s": {"bfloat16": 9e4, "float32": 6e3},
            "method": "matrix product",
        }
        machine = {"label": "made up", "device": "cuda", "isa": "avx2", "torch": "2"}
        for n, rows in enumerate(runs):
            run = {
                "suite": suite,
                "command": f"run {n}",
                "started": str(n),
                "machine": machine,
                "ceilings": ceilings,
            }
            Results(run, rows).save(tmp_path / f"{9 - n}.jsonl")
        (timings,) = read_timings(tmp_path)
        return timings

    yield timings_of
    plt.close("all")


def test_a_ratio_never_mixes_two_runs(timings_of):
    timings = timings_of(
        [row("a", "ours", 1.0), row("a", "old", 0.1)], [row("a", "ours", 2.0), row("a", "flash2", 1.0)]
    )
    assert tables.losses_table(timings).splitlines()[2:] == [
        "| attention | a | forward | 2.00 | 1.00 FlashAttention-2 | **0.50×** |"
    ]


def test_one_peer_is_shown_even_where_another_is_faster(timings_of):
    rows = [row("a", "ours", 2.0), row("a", "flash2", 3.0), row("a", "flex", 1.0), row("b", "ours", 1.0)]
    rows += [row("a", who, ms, "forward_backward") for who, ms in (("ours", 8.0), ("flash2", 4.0))]
    timings = timings_of(rows)
    assert tables.peer_table(timings, "FlashAttention-2").splitlines()[2:] == [
        "| a | 2.00 | 3.00 | **1.50×** | 8.00 | 4.00 | **0.50×** |"
    ]
    assert tables.peer_table(timings, "cudnn") == ""


def test_failures_are_listed_and_leave_gaps(timings_of):
    timings = timings_of([row("a", "ours", 1.0), row("a", "flex"), row("b", "ours"), row("b", "flex", 1.0)])
    assert "| flex | forward | a | `Error: a / b` |" in tables.failures_table(timings)
    assert "| a | 8×128×2×32 | 1.00 | – | – |" in tables.workload_table(timings)
    assert tables.losses_table(timings) == ""
    points = [line.get_xydata().tolist() for line in plots.plot_roofline(timings).axes[0].lines]
    assert [[30, 3000]] in points


def test_training_in_ticks_a_second(timings_of):
    times = {"ours": 2.0, "quick": 4.0, "slow": 8.0}
    rows = [row("a", who, ms, "step", profile=[{"name": "x", "share": ms / 10}]) for who, ms in times.items()]
    timings = timings_of(rows, suite="train").only("train")
    assert "| a | 1,024 | 2.00 | 512,000 | 4.00 quick | 256,000 | **2.00×** |" in tables.train_table(timings)
    assert tables.profile_table(timings).endswith("| x | 20% | 40% |")


def test_sweeps_are_drawn_in_order_of_size(timings_of):
    rows = [
        row(f"tick:length={n}", who, ms)
        for n, t in ((1000, 6.0), (200, 3.0))
        for who, ms in (("ours", 2.0), ("jax", t))
    ]
    timings = timings_of(rows).only("attention", "length")
    assert list(plots.plot_sweeps(timings).axes[0].lines[0].get_ydata()) == [1.5, 3.0]
    assert [[200, 3], [1000, 6]] in [
        line.get_xydata().tolist() for line in plots.plot_length(timings).axes[0].lines
    ]


def test_the_mhc_table_shows_either_clock(timings_of):
    shape = {"params": {"batch": 2, "seq": 64, "n": 4, "dim": 128}}
    times = {"ours": (0.02, 1.0), "eager": (0.9, 3.0), "compiled": (0.05, 2.0), "liger": (4.0, 4.1)}
    timings = timings_of(
        [row("pre", who, ms, wall_ms=wall, **shape) for who, (ms, wall) in times.items()], suite="mhc"
    )
    assert all(cell in tables.mhc_table(timings) for cell in ("900 (45.0×)", "50.0 (2.5×)", "4,000 (200.0×)"))
    assert "3,000 (3.0×)" in tables.mhc_table(timings, "wall_ms")

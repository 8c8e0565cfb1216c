"""The page's tables and plots, from made-up results of a GPU on which not everyone ran."""

import matplotlib.pyplot as plt
import pytest

from ma_transformer.bench import Results, figures, plots

SIZES = {"batch": 8, "seq": 128, "heads": 2, "dim": 32}


def row(case, who, ms=None, phase="forward", **more):
    rates = {"gb_per_s": 100 / (ms or 1), "gflop_per_s": 3000 / (ms or 1), "ceiling_share": 0.5}
    measures = {"ms": ms, "ms_p25": ms, "ms_p75": ms, **rates} if ms else {"failure": "Error: a | `b`"}
    role = "ours" if who == "ours" else "peer"
    return {"case": case, "params": SIZES, "contender": who, "role": role, "phase": phase, **measures, **more}


@pytest.fixture
def sheet_of(tmp_path):
    def sheet_of(*runs, suite="attention"):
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
        (sheet,) = figures.read_sheets(tmp_path)
        return sheet

    yield sheet_of
    plt.close("all")


def test_a_ratio_never_mixes_two_runs(sheet_of):
    sheet = sheet_of(
        [row("a", "ours", 1.0), row("a", "old", 0.1)], [row("a", "ours", 2.0), row("a", "new", 1.0)]
    )
    assert figures.losses_table(sheet).splitlines()[2:] == ["| a | forward | 2.00 | 1.00 new | **0.50×** |"]


def test_failures_are_listed_and_leave_gaps(sheet_of):
    sheet = sheet_of([row("a", "ours", 1.0), row("a", "flex"), row("b", "ours"), row("b", "flex", 1.0)])
    assert "| flex | forward | a | `Error: a / b` |" in figures.failures_table(sheet)
    assert "| a | 8×128×2×32 | 1.00 | – | – |" in figures.workload_table(sheet)
    assert figures.losses_table(sheet) == ""
    points = [line.get_xydata().tolist() for line in plots.plot_roofline(sheet).axes[0].lines]
    assert [[30, 3000]] in points


def test_training_in_ticks_a_second(sheet_of):
    times = {"ours": 2.0, "quick": 4.0, "slow": 8.0}
    rows = [row("a", who, ms, "step", profile=[{"name": "x", "share": ms / 10}]) for who, ms in times.items()]
    sheet = sheet_of(rows, suite="train").only("train")
    assert "| a | 1,024 | 2.00 | 512,000 | 4.00 quick | 256,000 | **2.00×** |" in figures.train_table(sheet)
    assert figures.profile_table(sheet).endswith("| x | 20% | 40% |")


def test_sweeps_are_drawn_in_order_of_size(sheet_of):
    rows = [
        row(f"tick:length={n}", who, ms)
        for n, t in ((1000, 6.0), (200, 3.0))
        for who, ms in (("ours", 2.0), ("jax", t))
    ]
    sheet = sheet_of(rows).only("attention", "length")
    assert list(plots.plot_sweeps(sheet).axes[0].lines[0].get_ydata()) == [1.5, 3.0]
    assert [[200, 3], [1000, 6]] in [
        line.get_xydata().tolist() for line in plots.plot_length(sheet).axes[0].lines
    ]


def test_the_mhc_table_shows_either_clock(sheet_of):
    shape = {"params": {"batch": 2, "seq": 64, "n": 4, "dim": 128}}
    times = {"ours": (0.02, 1.0), "eager": (0.9, 3.0), "compiled": (0.05, 2.0), "liger": (4.0, 4.1)}
    sheet = sheet_of(
        [row("pre", who, ms, wall_ms=wall, **shape) for who, (ms, wall) in times.items()], suite="mhc"
    )
    assert all(cell in figures.mhc_table(sheet) for cell in ("900 (45.0×)", "50.0 (2.5×)", "4,000 (200.0×)"))
    assert "3,000 (3.0×)" in figures.mhc_table(sheet, "wall_ms")

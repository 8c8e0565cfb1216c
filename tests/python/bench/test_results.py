"""Result files: the format, the slots, and the comparison."""

from pathlib import Path

import pytest

from ma_transformer.bench import Results, Settings, read_results, run_suite, standings, suites
from ma_transformer.bench.harness import Case, Work
from ma_transformer.bench.results import compare
from ma_transformer.bench.timing import Step

VERSION_1 = Path(__file__).with_name("version_1.jsonl")  # made-up times


def test_version_1_still_reads():
    results = read_results(VERSION_1)
    assert results.run["machine"]["label"] == "made up"
    assert standings(results.rows).loc[0, ["ms", "peer", "ratio"]].tolist() == [2.0, "sdpa-chunks", 4.0]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"\xef\xbb\xbf" + VERSION_1.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_results(tmp_path / "a.jsonl") == read_results(VERSION_1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:-20], "line 4 is not JSON"),
        (lambda text: "[1]\n", "line 1 has no version"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "line 1 has format version 2"),
        (lambda text: text.replace('"phase"', '"stage"'), "line 2 lacks phase"),
        (lambda text: text.replace('"ms": 2.0', '"ms": 0'), "line 2: ms must be a positive number"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    (tmp_path / "a.jsonl").write_text(damage(VERSION_1.read_text()))
    with pytest.raises(ValueError, match=f"a.jsonl.* {message}"):
        read_results(tmp_path / "a.jsonl")


def run_of(times, label="m", role="ours", seq=1):
    common = {"params": {"seq": seq}, "contender": role, "role": role, "phase": "forward"}
    return Results(
        {"machine": {"label": label}}, [{"case": f"c{n}", **common, "ms": ms} for n, ms in enumerate(times)]
    )


def test_compare_ranks_the_largest_changes():
    text = compare(run_of([10] * 7), run_of([9, 30, 5, 10, 11, 1, 20]), top=2)
    assert [line.split()[1] for line in text.splitlines()] == ["gains:", "c5", "c2", "losses:", "c1", "c6"]


def test_compare_keeps_unlike_things_apart():
    assert "no case in common" in compare(run_of([1]), run_of([2], seq=2))
    assert "no case in common" in compare(run_of([1], role="peer"), run_of([2], role="peer"))
    assert compare(run_of([1]), run_of([2], label="n")).startswith("The machines differ: m, then n.")


def test_a_run_cut_short_leaves_the_slots_and_its_finished_cases(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    def suite(settings, device):
        for name in settings.workloads:
            step = Step(interrupt if name == "stop" else int)
            yield Case(name, {}, {"forward": Work()}, {"ours": lambda phase, step=step: step})

    def run(*names):
        run_suite("toy", Settings(device="cpu", repeats=1, workloads=names), out_dir=tmp_path, show=len)

    def held():
        return {path.name: [row["case"] for row in read_results(path).rows] for path in tmp_path.iterdir()}

    monkeypatch.setitem(suites.SUITES, "toy", suite)
    monkeypatch.setattr(suites, "measure_ceilings", lambda device: read_results(VERSION_1).run["ceilings"])
    run("a")
    assert held() == {"old.jsonl": ["a"], "new.jsonl": ["a"]}
    run("b")
    with pytest.raises(KeyboardInterrupt):
        run("c", "stop")
    assert held() == {"old.jsonl": ["a"], "new.jsonl": ["b"], "partial.jsonl": ["c"]}
    run("d")
    assert held() == {"old.jsonl": ["b"], "new.jsonl": ["d"]}

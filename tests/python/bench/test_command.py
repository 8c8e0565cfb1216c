"""`ma-transformer bench`: its slots, its flags and its refusals."""

import json

import pytest
from typer.testing import CliRunner

from ma_transformer.bench import read_results, suites
from ma_transformer.bench.harness import Case, Work
from ma_transformer.bench.timing import Step
from ma_transformer.cli import app

QUICK = ["--device", "cpu", "--repeats", "2", "--warmup", "0"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ceilings = {"gb_per_s": 10.0, "gflop_per_s": {"float32": 100.0}, "method": "made up"}
    monkeypatch.setattr(suites, "measure_ceilings", lambda device: ceilings)


def bench(*words):
    return CliRunner().invoke(app, ["bench", *words])


def one(*words):
    return bench("attention", "--workload", "one", *QUICK, *words)


def test_two_runs_fill_the_slots_and_are_compared(tmp_path):
    old, new = (tmp_path / "outputs" / "bench_attention" / name for name in ("old.jsonl", "new.jsonl"))
    assert "first run" in one().output and old.read_bytes() == new.read_bytes()
    first = new.read_bytes()
    assert "Largest gains" in one("--output", "kept/copy.jsonl", "--seed", "3", "--no-nvtx").output
    assert old.read_bytes() == first != new.read_bytes() == (tmp_path / "kept" / "copy.jsonl").read_bytes()
    assert "--seed 3" in read_results(new).run["command"]

    slower = read_results(old)
    slower.rows = [row | {"ms": row["ms"] * 2} for row in slower.rows]
    slower.save(new)
    for flags, count in (([], 2), (["--top", "1"], 1)):
        assert bench("attention", "--diff-only", *flags).output.count("+100.0%") == count
    assert old.read_bytes() == first


@pytest.mark.parametrize("flag", ["--no-backward", "--no_backward"])
def test_forward_only(flag):
    assert one(flag, "--out-dir", "here").exit_code == 0
    assert {row["phase"] for row in read_results("here/new.jsonl").rows} == {"forward"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("atention", "the suites are: attention, bridge, train"),
        ("attention --device tpu", "device must be"),
        ("attention --repeats 0", "repeats must be at least 1"),
        ("attention --top 0", "--top must be"),
        ("attention --workload tock", "unknown workload 'tock'"),
        ("attention --sweep window=-1", "positive whole numbers"),
        ("attention --diff-only", "run the suite first"),
        ("attention --diff-only --output x", "nothing to write"),
        ("attention --output .", "is a folder"),
        ("attention --output outputs/bench_attention/old.jsonl", "keeps the run before"),
        ("bridge --peer flex", "unknown peer 'flex'"),
        ("bridge --sweep dim", "unknown sweep 'dim'"),
        ("train --no-backward", "needs its backward pass"),
        ("train --device cpu --peer flex", "unknown peer 'flex'"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(words, message, tmp_path):
    result = bench(*words.split())
    assert isinstance(result.exception, ValueError | OSError) and message in str(result.exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", [QUICK, ["--diff-only"]])
def test_the_slots_of_another_suite_are_neither_replaced_nor_compared(words, tmp_path):
    one("--out-dir", ".")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "holds the suite attention, not bridge" in str(bench("bridge", "--out-dir", ".", *words).exception)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_damaged_slot_does_not_cost_the_next_run(tmp_path):
    (tmp_path / "new.jsonl").write_text(json.dumps({"version": 99}))
    result = one("--out-dir", ".")
    assert result.exit_code == 0 and "format version 99" in result.output and read_results("new.jsonl").rows


def test_our_failure_is_written_and_then_raised(monkeypatch):
    contenders = {"ours": lambda phase: Step(lambda: 1 / 0), "peer": lambda phase: Step(lambda: 1)}
    monkeypatch.setitem(
        suites.SUITES, "attention", lambda *_: [Case("c", {}, {"forward": Work()}, contenders)]
    )
    assert "ours failed in c, forward: ZeroDivisionError" in str(one("--out-dir", ".").exception)
    assert ["ms" in row for row in read_results("new.jsonl").rows] == [False, True]


def test_a_training_step_counts_ticks_and_is_profiled():
    assert (
        bench("train", *QUICK, "--sweep", "batch=200", "--peer", "sdpa-mask", "--out-dir", ".").exit_code == 0
    )
    rows = read_results("new.jsonl").rows
    assert [row["contender"] for row in rows] == ["ours", "sdpa-mask"]
    for row in rows:
        assert row["elements_per_s"] * row["ms"] / 1e3 == pytest.approx(256, rel=1e-3)  # two crops of 128
        spent = {cost["name"] for cost in row["profile"] if cost["ms"] > 0}
        plain = {"matrix products", "layer norm", "optimiser"}
        assert spent >= {"attention"} | ({"fused layers"} if row["contender"] == "ours" else plain)


def test_a_peer_that_trains_another_model_is_not_timed(monkeypatch):
    from ma_transformer.bench import peers, train

    monkeypatch.setitem(train._PEERS, "sdpa-mask", lambda *given: peers.full_mask(*given[:3]))  # no slopes
    bench("train", *QUICK, "--sweep", "batch=128", "--peer", "sdpa-mask", "--out-dir", ".")
    assert "above the tolerance" in read_results("new.jsonl").rows[1]["failure"]


@pytest.mark.parametrize("raw", ["--raw-params", "--raw_params"])
def test_dlinoss_times_every_combination(raw):
    sizes = ["--variants", "im,ex", "--lengths", "5,9", "--batches", "1", "--ssms", "3"]
    assert bench("dlinoss", *sizes, raw, *QUICK).exit_code == 0
    results = read_results("outputs/bench_dlinoss/new.jsonl")
    assert {row["case"] for row in results.rows} == {"im-5x1x3", "im-9x1x3", "ex-5x1x3", "ex-9x1x3"}
    assert all("ms" in row and row["params"]["raw_params"] for row in results.rows)
    assert " ".join(sizes) in results.run["command"] and "--raw-params" in results.run["command"]
    assert "unknown variant 'rk4'" in str(bench("dlinoss", "--variants", "rk4").exception)
    assert "--lengths takes whole numbers" in str(bench("dlinoss", "--lengths", "0").exception)
    assert "--ssms is for the suite dlinoss" in str(one("--ssms", "3").exception)

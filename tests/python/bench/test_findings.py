"""`python -m benchmarks`: the findings' rivals, what a run stores, and the tables of it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from benchmarks import headlines, runner
from benchmarks.__main__ import jobs_on, main
from benchmarks.findings import all_findings
from benchmarks.findings.forecasts import score
from benchmarks.findings.gestures import warped_distances
from benchmarks.findings.job import Job
from benchmarks.findings.rivals import rivals_table, versus
from benchmarks.findings.samples import SAMPLES, STOCKS, Setup, pack_samples, read_sample
from benchmarks.findings.variants import FINDINGS, four_bits_table
from benchmarks.store import read_finding, read_timings, store_row
from ma_transformer.bench import read_results
from ma_transformer.data.schema import time_ns

MACHINE = {"label": "made up", "torch": "2", "device": "cpu", "isa": "avx2"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for seed, name in enumerate(SAMPLES):
        ticks = mt.simulate_ticks(2000, seed, levels=2)
        ticks.assign(time=time_ns(ticks)).to_parquet(folder / f"{name}.parquet")
    return folder


def test_warped_distances_by_hand():
    first = np.array([[0, 1, 2], [3, 3, 3]], float)[..., None]
    second = np.array([[0, 0, 1, 2], [0, 2, 2, 4]], float)[..., None]
    assert warped_distances(first, second).tolist() == [[0, 0 + 1 + 0 + 4], [9 + 9 + 4 + 1, 9 + 1 + 1 + 1]]


def test_a_lead_is_the_difference_of_the_mean_ics(samples):
    pytest.importorskip("lightgbm")
    found = versus(Setup(samples, quick=True), "AMZN")
    assert len(set(found["model"])) == 3
    for rival in ("LightGBM", "ridge"):
        assert found[f"over {rival}"][0] == pytest.approx(np.mean(found["model"]) - found[rival])


def test_packed_samples_are_the_same_ticks(samples, tmp_path):
    pack_samples(samples, tmp_path)
    pd.testing.assert_frame_equal(read_sample(tmp_path, "AAPL"), mt.simulate_ticks(2000, 1, levels=2))


def store(folder, key, values, time="0", isa="avx2", name="stocks"):
    row = {"case": key, "values": values, "machine": MACHINE | {"isa": isa}, "time": time}
    store_row(folder, name, "a command", row)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.jsonl"))


def test_a_second_run_repeats_only_what_failed_or_is_of_other_code(tmp_path, monkeypatch):
    calls = []

    def inverse(setup, n):
        calls.append(n)
        return {"value": 1 / n, "count": np.int64(n)}

    jobs = [Job(inverse, (n,)) for n in (0, 4)]
    assert runner.run_findings({"a": jobs, "b": jobs[1:]}, Setup(tmp_path), tmp_path, 1) == ["inverse/0"]
    assert calls == [0, 4]
    for name in "ab":
        assert read_finding(name, tmp_path).rows["inverse/4"]["values"] == {"value": 0.25, "count": 4}
    assert runner.pending("a", jobs, tmp_path) == jobs[:1]
    monkeypatch.setattr(runner, "code_digest", lambda: "other")
    assert runner.pending("a", jobs, tmp_path) == jobs


def test_the_two_devices_cover_every_job_and_time_each_once():
    every = {job for jobs in all_findings().values() for job in jobs}
    cpu, cuda = (set(jobs_on(device, every)) for device in ("cpu", "cuda"))
    assert cpu | cuda == every and not any(job.timed for job in cpu & cuda)
    assert len({job.key for job in every}) == len(every)


def test_the_later_measurement_counts_whichever_file_holds_it(tmp_path):
    for lanes, isa, times in ((8, "avx2", "13"), (16, "avx512", "22")):
        for key, time in zip("ab", times, strict=True):
            store(tmp_path, key, {"lanes": lanes}, time, isa)
    assert [read_finding("stocks", tmp_path).mean("lanes", key) for key in "ab"] == [16, 8]
    assert files(tmp_path) == ["cpu-avx2/stocks.jsonl", "cpu-avx512/stocks.jsonl"]
    assert read_timings(tmp_path) == []


def test_version_1_of_the_findings_still_reads(tmp_path):
    shutil.copy(Path(__file__).with_name("version_1-findings.json"), tmp_path)
    assert read_finding("stocks", tmp_path).get("ic", "score", "AMZN", "default", 1).tolist() == [
        0.3,
        0.2,
        0.1,
    ]


def test_a_suite_replaces_neither_another_instruction_set_nor_a_whole_run_by_a_part(tmp_path, monkeypatch):
    def run(isa, passed):
        results = read_results(Path(__file__).with_name("version_1.jsonl"))
        results.run["machine"] |= {"isa": isa, "label": isa}
        monkeypatch.setattr(runner, "_bench", lambda *_: (results, passed))
        return main(["attention", "--results", str(tmp_path)])

    assert [run("avx512", True), run("avx2", True), run("avx2", False)] == [0, 0, 1]
    whole = ["cpu-avx2/attention.jsonl", "cpu-avx512/attention.jsonl"]
    assert files(tmp_path) == [whole[0], "cpu-avx2/attention.partial.jsonl", whole[1]]
    assert run("avx2", True) == 0 and files(tmp_path) == whole
    assert [timings.label for timings in read_timings(tmp_path)] == ["avx512", "avx2"]


@pytest.mark.heavy
def test_a_trial_from_the_command_to_the_table(samples, tmp_path, monkeypatch):
    monkeypatch.setitem(FINDINGS, "stocks", [FINDINGS["stocks"][0], Job(score, ("IBM", "default", 2))])
    monkeypatch.chdir(tmp_path)
    assert main(f"stocks --quick --processes 2 --samples {samples}".split()) == 0
    found = read_finding("stocks", tmp_path / "outputs/trial")
    train, valid, test = mt.split(read_sample(samples, "IBM"))
    expected = mt.evaluate(mt.fit(train, valid, epochs=1, seed=2, device="cpu").predict(test), test)["ic"]
    assert found.get("ic", "score", "IBM", "default", 2) == pytest.approx(expected.to_numpy(), abs=1e-3)
    assert f"| float32 | {found.mean('ic', 'examine', 'AMZN', 'default'):.4f} | not" in four_bits_table(found)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stokcs", "there is no 'stokcs'"),
        ("read --device cuda", "there is no 'read' with --device cuda"),
        ("stocks --again", "--samples must name"),
        ("attention --quick", "--quick is for findings"),
        ("soak --processes 0", "--processes must be"),
        ("soak", "has format version 2"),
    ],
)
def test_bad_commands(words, message, tmp_path, capsys):
    (tmp_path / "cpu-findings.json").write_text('{"version": 2, "records": {}}')
    with pytest.raises(SystemExit):
        main([*words.split(), "--results", str(tmp_path)])
    assert message in capsys.readouterr().err


def test_tables_show_means_sure_leads_and_gaps(tmp_path):
    values = {"ticks": 5000, "model": [0.2, 0.4], "LightGBM": 0.1, "ridge": 0.35}
    values |= {"over LightGBM": [0.2, 0.1, 0.3], "over ridge": [-0.05, -0.2, 0.1]}
    store(tmp_path, "versus/AMZN", values, name="rivals")
    found = read_finding("rivals", tmp_path)
    measured, missing = rivals_table(found, STOCKS[:2]).splitlines()[2:]
    sure, unsure = "**+0.200 (+0.100 to +0.300)**", "-0.050 (-0.200 to +0.100)"
    assert measured == f"| AMZN | 5,000 | 0.300 | 0.100 | 0.350 | {sure} | {unsure} |"
    assert missing.count("not measured") == 6 and found.source() == "`a command` on made up, torch 2"

    readme = tmp_path / "README.md"
    readme.write_text("a <!-- forecasts -->old<!-- /forecasts --> b <!-- speed -->old<!-- /speed --> c")
    headlines.refresh(readme, tmp_path)
    text = readme.read_text()
    assert f"| AMZN | 5,000 | 0.300 | 0.100 | {sure} |" in text
    assert "old" not in text and "<!-- /forecasts --> b <!-- speed -->" in text

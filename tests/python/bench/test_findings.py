"""The commands behind the findings page: their rivals, their resuming, and the tables of what they store."""

import json

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from benchmarks import headlines
from benchmarks.findings import runner, tables
from benchmarks.findings.__main__ import main
from benchmarks.findings.gestures import warped_distances
from benchmarks.findings.parts import PARTS, Job, jobs_of
from benchmarks.findings.plain import plain_forecasts, plain_inputs, queue_growth
from benchmarks.findings.records import Records, latest_records
from benchmarks.findings.samples import SAMPLES, STOCKS, Setup, pack_samples, read_sample
from benchmarks.findings.stored import RIVALS, read_part
from ma_transformer.data.schema import time_ns

MACHINE = {"label": "made up", "torch": "2", "device": "cpu"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for seed, name in enumerate(SAMPLES):
        ticks = mt.simulate_ticks(2000, seed, levels=2)
        ticks.assign(time=time_ns(ticks)).to_parquet(folder / f"{name}.parquet")
    return folder


def test_queue_growth_by_hand():
    price, size = pd.DataFrame([10, 10, 11, 10]), pd.DataFrame([5, 7, 2, 9])
    assert queue_growth(price, size)[0].tolist()[1:] == [7 - 5, 2, -2]


def test_warped_distances_by_hand():
    first = np.array([[0, 1, 2], [3, 3, 3]], float)[..., None]
    second = np.array([[0, 0, 1, 2], [0, 2, 2, 4]], float)[..., None]
    assert warped_distances(first, second).tolist() == [[0, 0 + 1 + 0 + 4], [9 + 9 + 4 + 1, 9 + 1 + 1 + 1]]


def test_plain_inputs_do_not_look_ahead():
    ticks = mt.simulate_ticks(2000, levels=2)
    whole, start = (plain_inputs(table, ticks.index[:300]) for table in (ticks, ticks[:500]))
    pd.testing.assert_frame_equal(whole[:500], start)


def test_plain_rivals_find_a_planted_signal():
    ticks = mt.simulate_ticks(12_000, levels=1, signal=1.0)
    for forecast in plain_forecasts(ticks).values():
        assert mt.evaluate(forecast, mt.split(ticks)[2])["ic"].iloc[0] > 0.1


def test_packed_samples_are_the_same_ticks(samples, tmp_path):
    pack_samples(samples, tmp_path)
    pd.testing.assert_frame_equal(read_sample(tmp_path, "AAPL"), mt.simulate_ticks(2000, 1, levels=2))


def test_a_second_run_repeats_only_what_failed_or_is_of_other_code(tmp_path, monkeypatch):
    def inverse(setup, n):
        return {"value": 1 / n}

    jobs, path = [Job(inverse, (n,)) for n in (0, 4)], tmp_path / "results.json"
    assert runner.run(jobs, Setup(tmp_path), Records.open(path), 1) == ["inverse/0"]
    stored = Records.open(path)
    assert stored.records["inverse/4"]["values"] == {"value": 0.25}
    assert runner.pending(jobs, stored.records) == jobs[:1]
    monkeypatch.setattr(runner, "code_digest", lambda: "other")
    assert runner.pending(jobs, stored.records) == jobs


def test_the_two_devices_cover_every_job_and_time_each_once():
    cpu, cuda = (set(jobs_of([], device)) for device in ("cpu", "cuda"))
    every = {job for jobs in PARTS.values() for job in jobs}
    assert cpu | cuda == every and not any(job.timed for job in cpu & cuda)
    assert len({job.key for job in every}) == len(every)


def test_the_later_record_counts_whichever_file_holds_it(tmp_path):
    for device, times in (("cpu", "13"), ("cuda", "22")):
        records = Records(tmp_path / f"{device}-findings.json")
        for key, time in zip("ab", times, strict=True):
            records.add(key, {"from": device}, time=time)
    assert [latest_records(tmp_path)[key]["values"]["from"] for key in "ab"] == ["cuda", "cpu"]


@pytest.mark.heavy
def test_a_trial_from_the_command_to_the_table(samples, tmp_path, monkeypatch):
    monkeypatch.setitem(PARTS, "stocks", [PARTS["stocks"][0], PARTS["stocks"][8]])  # one timed, one not
    assert main(f"stocks --quick --processes 2 --samples {samples} --results {tmp_path}".split()) == 0
    assert not read_part("stocks", tmp_path).records
    (tmp_path / "cpu-trial.json").rename(tmp_path / "cpu-findings.json")
    part = read_part("stocks", tmp_path)
    train, valid, test = mt.split(read_sample(samples, "IBM"))
    expected = mt.evaluate(mt.fit(train, valid, epochs=1, seed=2, device="cpu").predict(test), test)["ic"]
    assert part.get("ic", "score", "IBM", "default", 2) == pytest.approx(expected.to_numpy(), abs=1e-3)
    assert f"| float32 | {part.mean('ic', 'examine', 'AMZN', 'default'):.4f} | not" in tables.four_bits_table(
        part
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stokcs", "there is no part 'stokcs'"),
        ("stocks", "--samples must name"),
        ("soak --processes 0", "--processes must be"),
        ("soak", "has format version 2"),
    ],
)
def test_bad_commands(words, message, tmp_path, capsys):
    (tmp_path / "cpu-findings.json").write_text(json.dumps({"version": 2, "records": {}}))
    with pytest.raises(SystemExit):
        main([*words.split(), "--results", str(tmp_path)])
    assert message in capsys.readouterr().err


def test_tables_show_means_losses_and_gaps(tmp_path):
    records = Records(tmp_path / "cpu-findings.json")
    for table in STOCKS:
        rivals = {name: [0.1, 0.1, 0.1] for name in RIVALS} | {"trees": [0.0, 0.0, 0.6 * (table == "IBM")]}
        records.add(f"rivals/{table}", rivals, machine=MACHINE, time="0")
        records.add(f"examine/{table}/default", {"ic": [0.1, 0.2, 0.3]}, machine=MACHINE, time="0")
        records.add(f"score/{table}/default/1", {"ic": [0.3, 0.3, 0.3]}, machine=MACHINE, time="0")
    assert "not measured" in headlines.forecasts(tmp_path)  # a mean never leaves out a seed
    for table in STOCKS:
        records.add(f"score/{table}/default/2", {"ic": [0.4, 0.4, 0.4]}, machine=MACHINE, time="0")
    stocks, markets = (read_part(name, tmp_path) for name in ("stocks", "markets"))
    assert "| its worst seed | 0.200 | 0.200 | 0.200 | 0.200 |" in tables.stocks_table(stocks)
    losses = tables.losses_table(stocks, markets).splitlines()
    assert losses[2:4] == ["| IBM | – | – | 0.333 < 0.600, trees |", ""] and "Not measured: BAC" in losses[4]
    assert stocks.source() == "`python -m benchmarks.findings stocks --samples DIR` on made up, torch 2"

    readme = tmp_path / "README.md"
    readme.write_text("a <!-- forecasts -->old<!-- /forecasts --> b <!-- speed -->old<!-- /speed --> c")
    headlines.refresh(readme, tmp_path)
    text = readme.read_text()
    assert "is 0.300, against 0.100 for ridge and 0.100 for boosted trees" in text
    assert "old" not in text and "<!-- /forecasts --> b <!-- speed -->" in text

"""`ma-transformer run` and `predict`, as a user calls them."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import SAMPLE_DATA, TINY

import ma_transformer as mt
from ma_transformer.cli import main

ROOT = Path(__file__).parents[2]
AMZN = SAMPLE_DATA / "lobster/LOBSTER_SampleFile_AMZN_2012-06-21_5.zip"
QUICK = ["--epochs", "2", "--config", json.dumps(TINY), "--device", "cpu"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), "OMP_NUM_THREADS": "1"}


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["ma-transformer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def write_lobster(folder, rows=4000, symbol="TEST"):
    "A simulated day as LOBSTER's two files. Returns the path of the book."
    folder.mkdir(exist_ok=True)
    ticks, name = mt.simulate_ticks(rows, levels=1), f"{symbol}_2024-01-02_34200000_57600000_{{}}_1.csv"
    seconds = (ticks["time"] - pd.Timestamp("2024-01-02 05:00Z")).dt.total_seconds()
    events = pd.DataFrame({"time": seconds, "type": 1, "id": 1, "size": 100, "price": 10**6, "side": 1})
    events.to_csv(folder / name.format("message"), header=False, index=False, float_format="%.6f")
    book = ticks[["ask_px_00", "ask_sz_00", "bid_px_00", "bid_sz_00"]] * [1e4, 1, 1e4, 1]
    book.round().astype(int).to_csv(folder / name.format("orderbook"), header=False, index=False)
    return folder / name.format("orderbook")


def metrics(out):
    return json.loads((out / "metrics.json").read_text())


def test_simulated_ticks_are_the_default_and_say_so(cli, tmp_path):
    code, out, _ = cli("run", "--out", tmp_path, "--simulate", 10_000, *QUICK)
    assert code == 0 and "SIMULATED" in out and metrics(tmp_path)["simulated"]
    assert sorted(os.listdir(tmp_path)) == ["metrics.json", "model.safetensors", "report.html"]
    assert (metrics(tmp_path)["backend"], metrics(tmp_path)["isa"]) == ("cpu", mt.backends()["cpu"]["isa"])
    page = (tmp_path / "report.html").read_text()
    assert "These ticks are simulated" in page and set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}


def test_the_saved_model_gives_the_scores_and_forecasts_of_the_run(cli, tmp_path):
    file, out = write_lobster(tmp_path / "in"), tmp_path / "out"
    assert cli("run", file, "--out", out, "--horizons", "10,1s", *QUICK)[0] == 0
    ticks, model = mt.read_ticks(file), mt.load(out / "model.safetensors")
    test = mt.split(ticks)[2]
    assert metrics(out)["mean_ic"] == pytest.approx(mt.evaluate(model.predict(test), test)["ic"].mean())

    code, text, _ = cli("predict", out / "model.safetensors", file, "--device", "cpu")
    assert code == 0
    np.testing.assert_allclose(pd.read_csv(io.StringIO(text))[["h10", "h1s"]], model.predict(ticks))
    assert cli("predict", out / "model.safetensors", file, "--out", file)[0] == 1


def test_a_converted_folder_is_streamed_to_the_results_of_its_files(cli, tmp_path, monkeypatch):
    file, folder = write_lobster(tmp_path / "in"), tmp_path / "ticks"
    cli("convert", file, "--out", folder)
    cli("run", file, "--out", tmp_path / "read", *QUICK)
    monkeypatch.delattr("ma_transformer.cli.common.read_ticks")
    assert cli("run", folder, "--out", tmp_path / "streamed", *QUICK)[0] == 0
    assert metrics(tmp_path / "streamed")["scores"] == metrics(tmp_path / "read")["scores"]
    assert (
        cli("predict", tmp_path / "read/model.safetensors", folder, "--out", tmp_path / "f.parquet")[0] == 0
    )
    assert len(pd.read_parquet(tmp_path / "f.parquet")) == 4000


@pytest.mark.parametrize("labels", ["classes", "deeplob"])
def test_folds_baselines_and_other_labels(labels, cli, tmp_path):
    options = ["--folds", 2, "--embargo", "1s", "--baselines", "trees", "--labels", labels, "--horizons", 10]
    assert cli("run", "--out", tmp_path, "--simulate", 4000, *options, *QUICK)[0] == 0
    scores = pd.DataFrame(metrics(tmp_path)["scores"])
    assert scores.groupby("method")["fold"].sum()[["model", "trees"]].tolist() == [3, 3]
    assert ("These labels leak" in (tmp_path / "report.html").read_text()) == (labels == "deeplob")


def test_html_in_a_symbol_or_a_file_name_stays_text(cli, tmp_path):
    folder = write_lobster(tmp_path / "<img src=x onerror=alert(1)>").parent
    assert cli("run", folder, "--symbol", "<script>$x^$</script>", "--out", tmp_path, *QUICK)[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "&lt;img src=x" in page and "&lt;script&gt;" in page
    assert "<img src=x" not in page and "<script" not in page


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("absent.csv", "absent.csv"),
        ("empty.csv", "empty"),
        ("cut", "TEST_2024-01-02"),
        ("few", "too few ticks to train on"),
        ("few --simulate 500", "--simulate is for a run without files"),
        ("--horizons soon", "horizon"),
        ("--config {", "--config must be a JSON object"),
        ('--config {"depth":3}', "depth"),
        ("--baselines magic", "no baseline 'magic'"),
        ("--latency 5", "latency"),
        ("--embargo 5", "ask for folds"),
        ("--device cuda:99", "not available"),
        ("--features alpha", "no column 'alpha'"),
        ("--out empty.csv", "not a folder"),
        ("--checkpoint empty.csv", "damaged"),
        ("--out new --checkpoint new/../new/model.safetensors", "is one of the outputs"),
        ("--out new --checkpoint new", "is one of the outputs"),
        ("--fee-bps nan", "--fee-bps must be finite"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(arguments, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty.csv").touch()
    write_lobster(Path("few"), 200)
    cut = write_lobster(Path("cut"), 200)
    cut.write_bytes(cut.read_bytes()[:2000])
    source = ["--simulate", 2000] if arguments.startswith("--") else []
    code, _, error = cli("run", "--out", "out", *source, *arguments.split())
    assert code == 1 and len(error.splitlines()) == 1 and error.startswith("error: ") and message in error
    assert not Path("out").exists()


@pytest.mark.heavy
def test_two_processes_under_torchrun_match_one(cli, tmp_path):
    options = ["run", "--simulate", "9000", *QUICK, "--out"]
    launch = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    command = [sys.executable, "-m", *launch, "-m", "ma_transformer.cli", *options, tmp_path / "two"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and done.stdout.count("Test IC") == 1, done.stderr
    cli(*options, tmp_path / "one")
    assert [metrics(tmp_path / name)["processes"] for name in ("one", "two")] == [1, 2]

    ticks = mt.simulate_ticks(1000, seed=1)
    one, two = (mt.load(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    np.testing.assert_allclose(two.history, one.history, rtol=1e-4)
    np.testing.assert_allclose(
        two.predict(ticks), one.predict(ticks), atol=1e-3 * one.predict(ticks).std().min()
    )


@pytest.mark.skipif(not AMZN.exists(), reason="needs LOBSTER's AMZN sample")
def test_a_short_fit_of_a_real_day_beats_ridge(cli, tmp_path):
    assert cli("run", AMZN, "--out", tmp_path, "--epochs", 3)[0] == 0
    assert metrics(tmp_path)["mean_ic"] > max(0.35, metrics(tmp_path)["ic"]["ridge"]["mean"])


def test_leaky_labels_are_shown_beside_a_past_only_rule_and_baselines_that_learnt_them(cli, tmp_path):
    code, out, _ = cli(
        "run", "--out", tmp_path, "--simulate", 5000, "--labels", "tlob", "--horizons", 2, *QUICK
    )
    ours = next(line for line in metrics(tmp_path)["scores"] if line["method"] == "model")
    assert code == 0 and f"a past-only rule {ours['f1_past_only']:.3f}" in out
    assert metrics(tmp_path)["ic"]["ridge"]["h2"] > 0.7  # nine tenths of this label lie in the past


def test_a_test_part_too_short_to_rank_the_methods_says_so(cli, tmp_path):
    code, out, _ = cli("run", "--out", tmp_path, "--simulate", 5000, "--horizons", "10,100", *QUICK)
    assert code == 0 and "Too few test ticks at h100 for" in out
    assert "Too few test ticks at h100 for" in (tmp_path / "report.html").read_text()


def test_a_report_of_several_folds_says_which_one_was_traded(cli, tmp_path):
    assert cli("run", "--out", tmp_path, "--simulate", 3000, "--horizons", 10, "--folds", 2, *QUICK)[0] == 0
    assert "the backtest and the model are those of the last" in (tmp_path / "report.html").read_text()

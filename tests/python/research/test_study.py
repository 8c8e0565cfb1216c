"What a study chooses, and what its report says."

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import TINY, random_walk, scaled
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.cli import app
from ma_transformer.data.simulate import best_forecast
from ma_transformer.readers.inspection import inspect_as_read
from ma_transformer.research.after_costs import Costs, Forecasts, after_costs
from ma_transformer.research.evaluate import Tally
from ma_transformer.research.leads import ic_lead
from ma_transformer.research.report import render_report
from ma_transformer.research.study import run_study
from ma_transformer.research.verdicts import data_verdict, lead_verdict, profit_verdict

TICKS = mt.simulate_ticks(30_000, levels=1)
QUICK = {"config": mt.ModelConfig(**TINY), "epochs": 1, "device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def study():
    return run_study(TICKS, 10, threshold=0.001, **QUICK)


def forecasts(ticks, factor=1):
    part, forecast = Forecasts(ticks, ["h10", "h50"]), factor * best_forecast(ticks, (10, 50))
    for start in range(0, len(ticks), 2500):
        part.add(ticks[start : start + 2500], forecast[start : start + 2500])
    return part


def test_the_test_ticks_have_no_say_in_the_threshold():
    _, valid, test = mt.split(TICKS)
    one, other = (after_costs(forecasts(valid), forecasts(test, n), Costs(maker_fee_bps=-1)) for n in (1, -9))
    assert (one.horizon, one.thresholds) == (other.horizon, other.thresholds)

    def net(ticks, name, threshold):
        settings = {"latency": "1ms", "fee_bps": -1, "policy": mt.Quote(5), "threshold": threshold}
        return mt.backtest(best_forecast(ticks)[name], ticks, **settings).net

    sizes = best_forecast(valid, (10, 50)).abs().quantile([0, 0.25, 0.5, 0.75, 0.9])
    best = max(net(valid, name, limit) for name in sizes for limit in sizes[name])
    assert net(valid, one.horizon, one.thresholds) == best
    assert one.informed.net == net(test, one.horizon, one.thresholds)
    assert one.blind.net == other.blind.net == net(test, "h10", np.inf)


def test_the_interval_of_a_lead_in_ic_covers_nothing_as_often_as_it_should():
    covered = 0
    for seed in range(20):
        ticks = random_walk(4000, seed)
        noise = [ticks[name].ewm(span=10).mean().rename("h10") for name in ("bid_sz_00", "ask_sz_00")]
        _, low, high = ic_lead([tuple(Tally().add(each, ticks) for each in noise)]).loc["mean"]
        covered += low < 0 < high
        assert high - low < 0.35
    assert covered >= 16


@pytest.mark.parametrize(
    "low, high, answer",
    [
        (0.01, 0.03, "Yes."),
        (-0.03, -0.01, "No,"),
        (-0.01, 0.03, "Not proven."),
        (np.nan, np.nan, "Not proven."),
    ],
)
def test_a_verdict_claims_no_more_than_its_interval(study, low, high, answer):
    leads = pd.DataFrame({"lead": 0.02, "lead_low": low, "lead_high": high}, ["mean"])
    assert lead_verdict(replace(study, leads=leads)).startswith(answer)


def test_whether_it_pays_turns_with_the_fee(study):
    _, valid, test = map(forecasts, mt.split(TICKS, (0.1, 0.1, 0.8)))
    for fee_bps, answer in ((10, "No."), (-10, "Yes.")):
        traded = after_costs(valid, test, Costs(fee_bps=fee_bps, threshold=0.001))
        verdict = profit_verdict(replace(study, traded=traded))
        assert verdict.startswith(answer) and f"nets {traded.informed.net:+.2f} (95%" in verdict


def test_the_report_opens_with_verdicts_and_explains_only_what_it_shows(study):
    page, ic = render_report(study, TICKS), study.mean_scores()["mean"]
    assert study.leads["lead"]["mean"] == pytest.approx(ic["model"] - ic[["imbalance", "ridge"]].max())
    assert page[: page.index("<table")].count('class="verdict"') == 3 and "Nothing found." in page
    assert "h10 is the forecast for 10 ticks" in page and not re.search(r"\bece\b", page)
    shown = set(re.findall(r"<th[^>]*>([^<]+)</th>", page))
    explained = set(re.findall(r"<li><b>([^<]+)</b>", page[: page.index("<h2>The model</h2>")]))
    assert {"ridge", "slope", "net", "max drawdown"} <= explained <= shown


def test_the_ceiling_is_in_no_table_of_rivals(study):
    page, ceiling = render_report(study, TICKS), study.mean_scores()["mean"]["best_possible"]
    assert "<th>best_possible" not in page and f"The ceiling is a mean IC of {ceiling:.3f}" in page


def test_a_random_walk_shows_no_skill_and_the_cautions_follow_the_verdicts():
    ticks = random_walk(6000)
    found = run_study(ticks, (1, 100), hold=1, fee_bps=1, **QUICK)
    assert lead_verdict(found).startswith("Not proven. The model shows no sign of skill")
    assert "the forecast never exceeds the cost of a round trip" in profit_verdict(found)
    page = render_report(found, ticks)
    assert page.rindex('class="verdict"') < page.index("Too few test ticks at h100") < page.index("<table")
    assert "The ticks have no trades" in page[: page.index("<table")] and "ceiling is" not in page
    assert not re.search(r"\b1 (tick|basis point|level)s", page) and "for 1 tick after" in page


def test_a_lead_on_labels_that_leak_is_no_plain_yes():
    found = run_study(TICKS[:3000], 10, labels="deeplob", **QUICK)
    leads = pd.DataFrame({"lead": 0.02, "lead_low": 0.01, "lead_high": 0.03}, ["mean"])
    assert lead_verdict(replace(found, leads=leads)).startswith("Yes, but the labels leak.")
    assert "<b>ece</b>" in (page := render_report(found, TICKS[:3000])) and "After costs" not in page


def test_the_verdict_on_the_data_counts_what_the_reader_found(study, tmp_path):
    ticks = TICKS[:500].copy()
    ticks.loc[100, "bid_px_00"] = ticks.loc[100, "ask_px_00"]
    ticks.loc[[200, 300], "bid_px_00"] = 0
    ticks.iloc[[*range(400), 401, 400, *range(402, 500)]].to_csv(file := tmp_path / "ticks.csv", index=False)
    verdict = data_verdict(study, inspect_as_read(mt.read_ticks(file)))
    assert verdict.startswith("Yes") and "2 bad quotes (2 zero)" in verdict
    assert "1 locked quote," in verdict and "1 row: 1 out of order" in verdict


def test_several_symbols_get_no_verdict_from_a_sum_of_money():
    ticks = pd.concat([TICKS[:6000], scaled(TICKS[6000:12000], 1000).assign(symbol="DEAR", session=1)])
    ticks["time"], ticks.attrs = np.tile(TICKS["time"][:6000], 2), {}
    found = run_study(ticks, 10, **QUICK)
    assert "of 2 symbols" in profit_verdict(found) and "mean over 2 symbols" in render_report(found, ticks)
    assert set(found.traded.thresholds) == {"SIMULATED-0", "DEAR"}


def test_the_command_warns_of_a_spike_with_a_flag_that_works(tmp_path):
    ticks = TICKS[:6000].copy()
    ticks.loc[5500, "ask_px_00"] *= 10
    ticks.to_parquet(file := tmp_path / "ticks.parquet")
    words = f"run {file} --out {tmp_path} --horizons 10 --epochs 1 --device cpu --hold 10".split()
    assert "--drop-spikes leaves them out" in CliRunner().invoke(app, words).output
    assert "spikes and comes back in 1 row." in (page := (tmp_path / "report.html").read_text())
    assert "profits may rest on bad quotes" in page and "bad quotes may decide it." in page
    assert "a few outliers dominate the scores.</strong>" in page
    assert "--drop-spikes" not in CliRunner().invoke(app, [*words, "--drop-spikes"]).output
    assert json.loads((tmp_path / "metrics.json").read_text())["mean_ic"] > 0.1

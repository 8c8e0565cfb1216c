"""The harness times only what is right, counts as told, and survives a contender that fails."""

import pytest
import torch

import ma_transformer as mt
from ma_transformer.bench import Settings
from ma_transformer.bench.attention import Problem, attention_cases, torch_step
from ma_transformer.bench.harness import Case, Work, run_case
from ma_transformer.bench.timing import Clock, Step, time_interleaved
from ma_transformer.bench.workloads import Workload

CPU = torch.device("cpu")
CEILINGS = {"gb_per_s": 10, "gflop_per_s": {"float32": 100}}


class ScriptedClock(Clock):
    "A step's call says how many ms it took."

    def sample(self, step, count, calls=1):
        return [step.call() for _ in range(count)]


def test_measures_follow_from_the_times():
    phases = {"forward": Work(1000, 2e8, 1e7), "forward_backward": Work(1000, 2e8, 6e7)}
    times = {"forward": 4.0, "forward_backward": 10.0}
    case = Case("c", {"dtype": "float32"}, phases, {"ours": lambda phase: Step(lambda: times[phase])})
    forward, both = run_case(case, Settings(repeats=7), ScriptedClock(CPU), CEILINGS)
    expected = {"ms": 4, "samples": 7, "elements_per_s": 250_000, "gb_per_s": 2.5, "gflop_per_s": 50}
    assert {name: forward[name] for name in expected} == expected
    assert (forward["ceiling_share"], both["ceiling_share"], both["backward_ms"]) == (0.5, 0.6, 6)
    assert len(run_case(case, Settings(backward=False), ScriptedClock(CPU), CEILINGS)) == 1


def test_steps_take_turns_after_their_warm_up():
    calls = []
    steps = {name: Step(lambda name=name: calls.append(name) or 1.0) for name in "ab"}
    assert time_interleaved(steps, ScriptedClock(CPU), repeats=3, warmup=2) == {
        "a": [1.0] * 3,
        "b": [1.0] * 3,
    }
    assert "".join(calls) == "aaabbb" + "ababab"


def test_a_failure_at_any_stage_spares_the_others():
    lives = iter([1.0] * 4)
    contenders = {
        "at-build": lambda phase: {}[phase],
        "at-call": lambda phase: Step(lambda: 1 / 0),
        "wrong": lambda phase: Step(lambda: 1.0, error=lambda: 0.5),
        "nan": lambda phase: Step(lambda: 1.0, error=lambda: float("nan")),
        "later": lambda phase: Step(lambda: next(lives)),
        "ours": lambda phase: Step(lambda: 1.0, error=lambda: 1e-7),
    }
    case = Case("c", {}, {"forward": Work()}, contenders, tolerance=1e-4)
    *failed, ours = run_case(case, Settings(repeats=5, warmup=0), ScriptedClock(CPU), CEILINGS)
    causes = ["KeyError", "ZeroDivisionError", "ArithmeticError", "ArithmeticError", "StopIteration"]
    assert [row["failure"].split(":")[0] for row in failed] == causes
    assert not any("ms" in row for row in failed)
    assert (ours["ms"], ours["error"]) == (1.0, 1e-7)


def window(q, k, v, before=15):
    return mt.reference_attention(q, k, v, mt.Window(before))


@pytest.mark.parametrize("phase", ["forward", "forward_backward"])
def test_the_oracle_catches_a_window_one_key_too_wide(phase):
    problem = Problem(Workload(2, 200, 2, 8, "window", 16), CPU, seed=0)
    assert torch_step(problem, "right", lambda: window, phase).error() < 1e-6
    assert torch_step(problem, "wide", lambda: lambda *qkv: window(*qkv, 16), phase).error() > 0.05


@pytest.mark.parametrize(("factor", "message"), [(0.0, "differs from right"), (torch.nan, "not finite")])
def test_a_fault_away_from_the_oracles_queries_is_caught(factor, message):
    problem = Problem(Workload(2, 200, 2, 8, "window", 16), CPU, seed=0)
    spoil = torch.ones(200, 1, 1)
    spoil[max(set(range(200)) - set(problem.queries.tolist()))] = factor
    torch_step(problem, "right", lambda: window, "forward").error()
    with pytest.raises(ArithmeticError, match=message):
        torch_step(problem, "spoilt", lambda: lambda *qkv: window(*qkv) * spoil, "forward").error()


def test_work_of_tick_by_hand():
    (case,) = attention_cases(Settings(workloads=["tick"]), CPU)
    pairs = 128 * 129 // 2 + (4096 - 128) * 128
    assert case.phases["forward"] == Work(4 * 4096 * 4 * 32, 4 * 16 * 32 * pairs, 4 * 2**23)
    assert list(case.contenders) == ["ours", "sdpa-chunks", "flex", "reference"]


def test_sweeps_compile_nothing_unless_asked():
    settings = {"workloads": ["dilated"], "sweeps": ["ragged=300,301"]}
    first, second = attention_cases(Settings(**settings), CPU)
    assert (first.name, second.params["seq"]) == ("dilated:ragged=300", 301)
    assert list(first.contenders) == ["ours", "sdpa-chunks", "sdpa-mask"]
    assert list(next(attention_cases(Settings(**settings, peers=["flex"]), CPU)).contenders) == [
        "ours",
        "flex",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workloads": ["tock"]}, "unknown workload 'tock'.*tick"),
        ({"peers": ["sdpa,nobody"]}, "unknown peer 'nobody'"),
        ({"sweeps": ["width"]}, "unknown sweep 'width'"),
        ({"sweeps": ["dim=0"]}, "positive whole numbers"),
        ({"sweeps": ["dim="]}, "positive whole numbers"),
        ({"sweeps": ["window"], "workloads": ["causal"]}, "no window"),
        ({"repeats": 0}, "repeats must be at least 1"),
        ({"warmup": -1}, "warmup must be at least 0"),
    ],
)
def test_bad_settings_are_refused_before_any_case_is_made(settings, message):
    with pytest.raises(ValueError, match=message):
        attention_cases(Settings(**settings), CPU)

"The check that a public docstring explains every argument."

import pytest

import ma_transformer as mt


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("q, k\n    Both.\n**options\n    More.", []),
        ("q : Tensor\n    One.\n**options\n    More.", ["does not explain k"]),
        ("q\nk\n    One.\n**options\n    More.", ["does not explain q"]),
        ("q, k, v\n    Three.", ["does not explain options", "has no argument v"]),
    ],
)
def test_a_docstring_is_held_to_its_signature(script, entries, expected):
    def attend(q, k, **options): ...

    attend.__doc__ = f"Does it.\n\nParameters\n----------\n{entries}"
    assert list(script("docs_arguments").faults(attend)) == expected


@pytest.mark.parametrize(
    ("thing", "fault"),
    [
        (mt.open_ticks, "mt.open_ticks does not explain folder"),
        (mt.Forecaster.save, "mt.Forecaster.save does not explain path"),
        (mt.Window, "mt.Window does not explain before, after"),
        (mt.data.TimeSeriesSample, "mt.data.TimeSeriesSample does not explain values, times"),
    ],
)
def test_a_public_name_that_loses_its_explanations_is_reported(script, monkeypatch, thing, fault):
    monkeypatch.setattr(thing, "__doc__", "Does it.")
    (line,) = (line for line in script("docs_arguments").problems() if fault in line)
    assert line.startswith("nbs/") and ".ipynb: " in line

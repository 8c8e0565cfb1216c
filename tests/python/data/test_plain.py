"The engine's parser of plain rows, against Python's `float`, `int` and NumPy's dates."

import random

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.readers.tables import text
from ma_transformer.readers.tables.plain import parse_plain
from ma_transformer.readers.tables.threads import ahead


def column(cells, is_number):
    "The cells as the second column of three, or None if they were not parsed."
    block = "".join(f"1,{cell},2\n" for cell in cells).encode()
    parsed = parse_plain(block, len(cells), ",", 3, {0: True, 1: is_number})
    return parsed and parsed[1]


def test_a_number_is_the_nearest_float_or_is_left_as_text():
    rng, parsed = random.Random(0), 0
    for _ in range(4000):
        whole, fraction = ("".join(rng.choices("0012345678999", k=rng.randrange(n))) for n in (21, 12))
        cell = (
            rng.choice(["", "-"]) + (whole or "0") + f".{fraction}{'0' * rng.randrange(5)}" * bool(fraction)
        )
        (value,) = column([cell], True).to_pylist()
        assert value in (float(cell), cell)
        parsed += value != cell
    assert parsed > 1500
    assert column(["", "4810.250000000", "9223372036854775807"], True).to_pylist() == [None, 4810.25, 2.0**63]
    for odd in ("1e3", "2 33.5", "-", ".", "1.2.3", "--1", "+1", "x"):
        assert column(["1", odd], True).to_pylist() == ["1", odd]


def test_times_whole_numbers_and_words():
    times = np.random.default_rng(0).integers(0, 7 * 10**18, 5000).repeat(2) + np.tile([0, 1], 5000)
    stamps = [f"{time}Z" for time in times.view("datetime64[ns]")]
    assert column(stamps, False).cast("int64").to_pylist() == times.tolist()
    assert column(["2000-02-29 00:00:00.5+00:00"], False)[0].value == 951782400_500000000
    for cells in (
        ["0", "-7", str(2**63 - 1)],
        ["A", "B", "a", "", "Ab", "A", "Ac", "Ab"],
        ["09:30", "", "x"],
    ):
        assert column(cells, False).cast("string").to_pylist() == cells


@pytest.mark.parametrize(
    "cells",
    [
        *(["7", odd] for odd in ("07", "", "-0", "7.0", str(2**63), "1" * 20)),
        *(["a", odd] for odd in ("é", '"a"', "a,b", "a\nb")),
        *(
            ["2024-01-31T00:00:00Z", odd]
            for odd in (
                *(f"{day}T00:00:00Z" for day in ("2100-02-29", "2024-04-31", "2024-13-01", "2024-01-00")),
                *(
                    f"2024-01-31T{rest}"
                    for rest in ("24:00:00Z", "00:00:00", "00:00:00+01:00", "00:00:00.Z", "0")
                ),
                "2024-01-31T00:00:00.1234567891Z",
            )
        ),
    ],
)
def test_anything_else_is_left_to_arrow(cells):
    assert column(cells, False) is None


def test_a_file_reads_the_same_without_it(tmp_path, monkeypatch):
    ticks = mt.simulate_ticks(3000, symbols=2)
    ticks.assign(time=ticks["time"].dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ")).to_csv(
        tmp_path / "t.csv", index=False
    )
    answers = []
    monkeypatch.setattr(
        text, "parse_plain", lambda *given: answers.append(parse_plain(*given)) or answers[-1]
    )
    quick = mt.read_ticks(tmp_path)
    assert answers and all(answers)
    monkeypatch.setattr(text, "parse_plain", lambda *given: None)
    pd.testing.assert_frame_equal(quick, mt.read_ticks(tmp_path), check_exact=True)
    pd.testing.assert_frame_equal(quick, ticks.assign(time=ticks["time"].dt.floor("us")), check_exact=True)


def test_working_ahead_keeps_the_order_and_the_place_of_an_error():
    def items():
        yield from ([], [1], [2])
        raise ValueError("the fourth")

    seen = []
    with pytest.raises(ValueError, match="the fourth"):
        seen.extend(ahead(items()))
    assert seen == [[], [1], [2]]

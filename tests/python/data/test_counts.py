"A count of one is followed by a noun in the singular."

import pytest
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.cli import app

HEADER, ROW = "time,bid,ask", "2024-01-02 14:30:00,9.98,9.99"


def test_a_line_cut_short(read):
    with pytest.raises(ValueError, match="line 5: 1 value where the table has 3 columns"):
        read(HEADER, ROW, ROW, ROW, "2024-01-02")


def test_a_folder_of_one_tick(tmp_path):
    (path := tmp_path / "ACME.csv").write_text(f"{HEADER}\n{ROW}\n")
    output = CliRunner().invoke(app, ["convert", str(path), "--out", str(tmp_path / "out")]).output
    assert "holds 1 tick of 1 symbol." in output and "taken as UTC (tz= says otherwise): 1\n" in output
    assert repr(mt.open_ticks(tmp_path / "out")).startswith("<1 tick of ACME")
    assert "taken as UTC (tz= says otherwise): 1" in repr(mt.inspect_ticks(path))


def test_one_symbol_more_than_the_report_shows():
    assert "and 1 more symbol\n" in repr(mt.inspect_ticks(mt.simulate_ticks(210, symbols=21, levels=1)))


def test_a_benchmark_file_of_one_number(tmp_path):
    (path := tmp_path / "train.txt").write_text("1.5\n")
    with pytest.raises(ValueError, match="has 1 line of 1 number, but"):
        mt.data.FI2010(path)

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ma_transformer as mt
from ma_transformer.cli import app
from ma_transformer.readers.assemble import runs
from ma_transformer.readers.tables import columnar

QUOTES = """A title
time,symbol,bid,ask
2024-01-31 10:00:00,<b>$\\x$,10.00,10.10
2024-01-31 10:00:02,<b>$\\x$,10.05,10.15

2024-01-31 10:00:06,<b>$\\x$,10.15,10.15
2024-01-31 10:00:05,<b>$\\x$,10.20,10.15
2024-01-31 10:00:09,B,1,2
2024-01-31 10:00:08,<b>$\\x$,,10.15
2024-01-31 10:00:09,<b>$\\x$,10.05,10.15
2024-01-31 10:01:20,<b>$\\x$,10.05,10.15
2024-01-31 15:00:00,<b>$\\x$,10.05,10.15
"""


def test_the_figures_and_lines_of_a_file_worked_by_hand(tmp_path):
    (path := tmp_path / "q.csv").write_text(QUOTES)
    found = mt.inspect_ticks(path)
    lines = {"crossed": 7, "locked": 6, "empty": 9, "stale": 11, "out of order": 7}
    assert found.places == {problem: [f"{path}, line {line}"] for problem, line in lines.items()}
    absent = ["zero", "absurd", "spike", "jump", "halted"]
    assert found.problems == dict.fromkeys(lines, 1) | dict.fromkeys(absent, 0)
    figures = found.symbols.iloc[0].drop(["first", "last"]).tolist()
    assert figures == pytest.approx([8, 0, 2, 8 / 80, 0.05, 2, 2, 2])  # the mid waits 2, 3, 1 and 3 seconds
    assert found.formats == ["table"] and "<b>" not in found._repr_html_()
    assert mt.inspect_ticks(path, stale="2min").problems["stale"] == 0

    picture = tmp_path / "q.png"
    result = CliRunner().invoke(app, ["inspect", str(path), "--json", "--plot", str(picture)])
    assert json.loads(result.output) == found.to_dict() and picture.read_bytes().startswith(b"\x89PNG")


def test_a_halt_is_counted_and_ends_the_session(tmp_path):
    kinds = ["1,1,5,500000,1", "7,0,0,-1,-1", "7,0,0,0,-1", "1,2,5,500000,1", "7,0,0,1,-1", "1,3,5,500000,1"]
    path = tmp_path / "A_2024-01-31_0_1_message_1.csv"
    path.write_text("".join(f"{34200 + n},{kind}\n" for n, kind in enumerate(kinds)))
    (tmp_path / path.name.replace("message", "orderbook")).write_text("9999999999,0,500000,5\n" * 6)
    found = mt.inspect_ticks(path)
    assert found.places["halted"] == [f"{path}, line {line}" for line in (2, 3, 4)]
    assert found.problems["empty"] == 6 and mt.read_ticks(path)["session"].tolist() == [0, 0, 0, 1, 2, 2]


def test_pieces_and_a_converted_folder_give_the_figures_of_the_whole(tmp_path, monkeypatch):
    ticks = mt.simulate_ticks(9000, symbols=2, sessions=2, levels=1)
    whole = mt.inspect_ticks(ticks, stale="20ms")
    one = ticks[ticks["symbol"] == "SIMULATED-1"]
    moves = one[(one["bid_px_00"] + one["ask_px_00"]).round(4).groupby(one["session"]).diff() != 0]
    wait = moves.groupby("session")["time"].diff().dt.total_seconds().quantile(0.5, "lower")
    assert whole.symbols["median_seconds_between_mid_changes"].iloc[1] == pytest.approx(wait, rel=0.005)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 5000)
    monkeypatch.setattr(runs, "RUN_CELLS", 20_000)
    for source in (ticks, mt.convert_ticks(ticks, tmp_path / "out"), tmp_path / "out"):
        found = mt.inspect_ticks(source, stale="20ms")
        pd.testing.assert_frame_equal(found.symbols, whole.symbols)
        assert found.problems == whole.problems
        drawn = np.concatenate([line.get_ydata() for line in found.plot("SIMULATED-1").axes[0].lines])
        np.testing.assert_array_equal(drawn, ((one["bid_px_00"] + one["ask_px_00"]) / 2)[::4])

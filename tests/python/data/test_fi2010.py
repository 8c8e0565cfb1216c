import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt
from ma_transformer.data import FI2010

FIXTURE = Path(__file__).parent / "fixtures" / "fi2010" / "Test_Dst_NoAuction_DecPre_CF_1.txt"
TEXT = FIXTURE.read_text()  # line n holds n + 0.1, n + 0.2, n + 0.3; every line of labels but the last, 1 2 3


def test_columns_are_samples_and_no_window_spans_two_files(tmp_path):
    (tmp_path / "more.gz").write_bytes(gzip.compress(TEXT.encode()))
    data = FI2010([FIXTURE, tmp_path / "more.gz"], window=2)
    assert data.features.iloc[1][["ask_px_00", "bid_sz_09", "feature_144"]].tolist() == [1.2, 40.2, 144.2]
    assert [label for _, label in data] == [1, 0, 1, 0]
    np.testing.assert_allclose(data[3][0][:, 2], [3.2, 3.3])
    window, label = FI2010(FIXTURE, window=3, horizon=100, book_only=False)[0]
    assert window.shape == (3, 144) and label == 2


def test_other_ways_to_save_it_read_the_same(tmp_path):
    frame, clean = pd.DataFrame(np.loadtxt(FIXTURE)), FI2010(FIXTURE, window=1)
    for content in (
        TEXT.replace("\n", "\r\n\r\n").encode("utf-16"),
        frame.to_csv(header=False, index=False).encode("utf-8-sig"),
        frame.to_csv(header=False, index=False, sep=";", decimal=",").encode(),
        frame.T.to_csv().encode(),
        frame.T.to_csv(index=False).encode(),
    ):
        (tmp_path / "saved").write_bytes(content)
        data = FI2010(tmp_path / "saved", window=1)
        assert data.features.equals(clean.features) and data.labels.equals(clean.labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT[:-17], "line 149: 2 values"),
        (TEXT.replace("7.2000000e+00", "x"), "line 7: 'x' is not a number"),
        (TEXT.split("\n", 1)[1], "148 lines"),
        ("", "0 lines"),
    ],
    ids=["cut", "text", "short", "empty"],
)
def test_damage_names_the_file(content, message, tmp_path):
    (tmp_path / "bad.txt").write_text(content)
    with pytest.raises(ValueError, match=rf"bad\.txt.*{message}"):
        FI2010(tmp_path / "bad.txt")


def test_read_ticks_says_where_to_go():
    with pytest.raises(ValueError, match=r"ma_transformer\.data\.FI2010"):
        mt.read_ticks(FIXTURE)

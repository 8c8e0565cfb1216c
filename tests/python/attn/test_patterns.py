"""Patterns against their definitions, written out here one pair at a time."""

import copy
import dataclasses
import datetime
import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from attention_suite import cases

import ma_transformer as mt
from ma_transformer.attn.patterns import RandomBlocks

SEQ = 41
TIMES = np.random.default_rng(0).choice([0, 0, 1, 2, 9], SEQ).cumsum()
LAYOUT = np.random.default_rng(1).random((6, 6)) < 0.4
DEFINITIONS = [
    (mt.Dense(), lambda i, j: True),
    (mt.Causal(), lambda i, j: j <= i),
    (mt.Window(5), lambda i, j: i - 5 <= j <= i),
    (mt.Window(0, 3), lambda i, j: i <= j <= i + 3),
    (mt.Window(2**63 - 1, 2**63 - 1), lambda i, j: True),
    (mt.Dilated(4, 3), lambda i, j: any(j == i - m * 3 for m in range(5))),
    (mt.TimeWindow(9), lambda i, j: j <= i and TIMES[i] - TIMES[j] <= 9),
    (mt.TimeWindow(0), lambda i, j: j <= i and TIMES[i] == TIMES[j]),
    (mt.BlockSparse(6), lambda i, j: abs(i // 6 - j // 6) <= 1),
    (mt.BlockSparse(7, LAYOUT), lambda i, j: LAYOUT[i // 7, j // 7]),
    (mt.BlockSparse(7, np.tri(6)), lambda i, j: j // 7 <= i // 7),
    (mt.BlockSparse(7, np.tri(6, k=-1)), lambda i, j: j // 7 < i // 7),
    (mt.BlockSparse(1, np.tri(SEQ)), lambda i, j: j <= i),
    (mt.Global(3), lambda i, j: i < 3 or j < 3),
    (mt.Global(0), lambda i, j: False),
    (mt.Longformer(4), lambda i, j: abs(i - j) <= 4 or i < 2 or j < 2),
    (mt.BigBird(1, 1, 99, 8), lambda i, j: abs(i - j) <= 1 or i == 0 or j == 0 or j // 8 < i // 8),
    (
        mt.Financial(4, 10, 3, 2),
        lambda i, j: i - 4 < j <= i or any(i - c * 10 - 3 < j <= i - c * 10 for c in (1, 2)),
    ),
    (mt.Financial(1, 3, 5, 3), lambda i, j: i == j or any(i - c * 3 - 5 < j <= i - c * 3 for c in (1, 2, 3))),
    (mt.Window(3) | mt.Dilated(5, 2), lambda i, j: i - j in (0, 1, 2, 3, 4, 6, 8, 10)),
    (mt.Causal() & mt.Longformer(4), lambda i, j: j <= i and (i - j <= 4 or j < 2)),
    ((mt.Global(2) & mt.Causal()) | mt.Window(0, 1), lambda i, j: j <= min(i, 1) or j - i in (0, 1)),
]


@pytest.mark.parametrize(("pattern", "rule"), DEFINITIONS, ids=[repr(pattern) for pattern, _ in DEFINITIONS])
def test_definition(pattern, rule):
    expected = torch.tensor([[bool(rule(i, j)) for j in range(SEQ)] for i in range(SEQ)])
    assert torch.equal(pattern.mask(SEQ, TIMES), expected)
    assert pattern.nnz(SEQ, TIMES) == expected.sum()
    assert pattern.is_causal == (not expected.triu(1).any())
    if pattern.lookback is not None:
        assert min(pattern.lookback, SEQ - 1) == max(
            (i - j for i, j in expected.nonzero().tolist()), default=0
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_unions_count_store_and_copy(seed):
    rng = random.Random(seed)
    seq = rng.randint(1, 90)
    pattern, times = cases.random_pattern(rng, seq), torch.arange(seq) ** 2 * 50_000
    mask = pattern.mask(seq, times)
    assert pattern.nnz(seq, times) == mask.sum()
    assert not (pattern.is_causal and mask.triu(1).any())
    stored = mt.Pattern.from_dict(json.loads(json.dumps(pattern.to_dict())))
    for twin in (stored, copy.deepcopy(pattern), pickle.loads(pickle.dumps(pattern))):
        assert twin == pattern and hash(twin) == hash(pattern) and twin.key == pattern.key
    assert torch.equal(stored.mask(seq, times), mask)


def test_counting_needs_no_matrix():
    assert mt.Dense().nnz(10**6) == 10**12
    assert mt.Window(127).nnz(10**6) == 128 * 10**6 - 127 * 128 // 2
    assert mt.Causal().nnz(0) == mt.BigBird(3).nnz(0) == mt.TimeWindow(1).nnz(0, []) == 0


def test_the_random_blocks_never_change():
    """The values come from a C transcription of the documented generator."""
    blocks = RandomBlocks(block=1, count=3, seed=7).mask(1001)
    drawn = {0: [], 2: [0, 1], 5: [1, 2, 4], 40: [11, 25, 31], 1000: [291, 650, 752]}
    assert {row: blocks[row].nonzero().flatten().tolist() for row in drawn} == drawn
    assert torch.equal(blocks[:50, :50], RandomBlocks(1, 3, 7).mask(50))


def test_the_stored_form_never_changes():
    stored = """{"kind": "AnyOf", "parts": [
        {"kind": "PastOnly", "pattern": {"kind": "BlockSparse", "block": 4, "layout": [[1, 0], [1, 1]]}},
        {"kind": "TimeWindow", "span": 50000000},
        {"kind": "Financial", "local": 512, "stride": 1000, "cluster": 8, "clusters": 10}]}"""
    pattern = (mt.BlockSparse(4, np.tri(2)) & mt.Causal()) | mt.TimeWindow("50ms") | mt.Financial()
    assert pattern.to_dict() == json.loads(stored)


@pytest.mark.parametrize(
    "stored",
    [
        None,
        "Window(3)",
        {},
        {"kind": "Pattern"},
        {"kind": ["Window"]},
        {"kind": "Window"},
        {"kind": "Window", "before": "3"},
        {"kind": "Window", "before": -1},
        {"kind": "Window", "before": 1, "other": 2},
        {"kind": "AnyOf", "parts": []},
        {"kind": "AnyOf", "parts": 3},
        {"kind": "PastOnly", "pattern": None},
        {"kind": "BlockSparse", "block": 2, "layout": [[1], [1, 0]]},
    ],
)
def test_a_damaged_description_raises(stored):
    with pytest.raises(ValueError):
        mt.Pattern.from_dict(stored)


@pytest.mark.parametrize(
    "span",
    [
        "50ms",
        "0.05s",
        np.int64(50_000_000),
        pd.Timedelta("50ms"),
        datetime.timedelta(milliseconds=50),
        np.timedelta64(50, "ms"),
    ],
    ids=repr,
)
def test_spans(span):
    assert mt.TimeWindow(span).span == 50_000_000


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: mt.Window(-5), ValueError, "before must be at least 0"),
        (lambda: mt.Window(1, -1), ValueError, "after must be at least 0"),
        (lambda: mt.Window(2**63), ValueError, "before must be at most"),
        (lambda: mt.Window(2.0), TypeError, "before must be a whole number"),
        (lambda: mt.Window(True), TypeError, "before must be a whole number"),
        (lambda: mt.Dilated(3, 0), ValueError, "stride must be at least 1"),
        (lambda: mt.Longformer(-1), ValueError, "window must be"),
        (lambda: mt.BigBird(1, block=0), ValueError, "block must be"),
        (lambda: mt.Financial(local=0), ValueError, "local must be"),
        (lambda: mt.TimeWindow("-1ms"), ValueError, "span must be a length of time of 0 or more"),
        (lambda: mt.TimeWindow(0.05), TypeError, "span must be a whole number"),
        *[
            (lambda s=s: mt.TimeWindow(s), ValueError, "span must be")
            for s in ("50", "soon", "", "NaT", "0.05")
        ],
        (lambda: mt.BlockSparse(4, np.ones((2, 3))), ValueError, "layout must be a square"),
        (lambda: mt.BlockSparse(4, [[0.5]]), ValueError, "layout must hold"),
        (lambda: mt.BlockSparse(4, np.eye(2)).mask(9), ValueError, "need 3 x 3"),
        (lambda: mt.Window(3) & mt.Window(2), TypeError, "must be Causal"),
        (lambda: mt.Causal() & 3, TypeError, "must be patterns"),
        (lambda: mt.Window(3) | None, TypeError, "unsupported operand"),
        (lambda: mt.TimeWindow(3).nnz(4), ValueError, "needs times"),
        (lambda: mt.TimeWindow(3).mask(2, [2, 1]), ValueError, "sorted"),
        (lambda: mt.TimeWindow(3).mask(2, [1.0, 2.0]), ValueError, "times must be 2 integer"),
        (lambda: setattr(mt.Window(3), "before", 4), dataclasses.FrozenInstanceError, "before"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_pattern_keeps_its_own_copy_of_a_layout():
    layout = torch.eye(2, dtype=torch.bool)
    pattern = mt.BlockSparse(1, layout)
    layout[0, 1] = True
    assert pattern.nnz(2) == 2


@pytest.mark.parametrize("name", cases.patterns(SEQ, 2))
def test_the_picture_is_the_mask(name):
    from matplotlib.figure import Figure

    pattern, times = cases.patterns(SEQ, 2)[name], TIMES * cases.MEAN_GAP
    image = pattern.plot(SEQ, times, ax=Figure().subplots()).images[0].get_array()
    assert np.array_equal(image, pattern.mask(SEQ, times))


def test_a_union_finds_a_length_to_draw_itself_at():
    assert (
        (mt.Financial() | mt.TimeWindow("1s") | mt.BlockSparse(4, np.eye(3)))
        ._repr_png_()
        .startswith(b"\x89PNG")
    )

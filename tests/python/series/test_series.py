"""The UEA data set, its transforms and its batches, against independent libraries where there is one."""

import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from markets import SAMPLE_DATA
from scipy.interpolate import CubicSpline

from ma_transformer import data
from ma_transformer.data import UEA, ToCubicSplineCoeffs, ToWindowedLogSignature
from ma_transformer.series.archive import read_series
from ma_transformer.series.collate import series_loader

TS = "@classLabel true a b\n@data\n"
STAMPED = "@timeStamps true\n" + TS
ARFF = "@relation toy\n@attribute x relational\n@attribute t numeric\n@end x\n@attribute y {a,'b c'}\n@data\n"


def read(tmp_path, text, suffix=".ts"):
    (path := tmp_path / f"Toy{suffix}").write_bytes(text.encode())
    return read_series(path)


def test_real_files_read_as_aeon_reads_them():
    aeon = pytest.importorskip("aeon.datasets")
    folders = Path(aeon.__file__).parent / "data", SAMPLE_DATA / "uea"
    paths = [path for folder in folders for form in ("ts", "arff") for path in folder.rglob(f"*.{form}")]
    assert len(paths) > 20
    for path in paths:
        theirs = (aeon.load_from_ts_file if path.suffix == ".ts" else aeon.load_from_arff_file)(str(path))
        for ours, values, label in zip(read_series(path), *theirs, strict=True):
            np.testing.assert_array_equal(ours.values.T, values, err_msg=str(path))
            assert str(ours.label).lower() == str(label).lower(), path


@pytest.mark.skipif(not (SAMPLE_DATA / "uea").exists(), reason="needs the sample data")
def test_uwave_has_the_archives_sizes():
    train, test = (UEA(SAMPLE_DATA / "uea", "UWaveGestureLibrary", split) for split in ("train", "test"))
    assert (len(train), len(test), len(train.classes), train[0]["values"].shape) == (120, 320, 8, (315, 3))
    assert torch.stack([sample["label"] for sample in test]).bincount().tolist() == [40] * 8


def test_a_file_as_people_save_it(tmp_path):
    text = "\ufeff# note\r\n@CLASSLABEL\tTrue  Up down\r\n\r\n@Data\r\n1, ? ,-3e1:NaN,0,0: up \r\n\r\n"
    ((values, times, label),) = read(tmp_path, text)
    np.testing.assert_array_equal(values.T, [[1, np.nan, -30], [np.nan, 0, 0]])
    assert (times, label) == (None, "Up")


def test_time_stamps_with_colons_and_negative_values(tmp_path):
    dated, counted = read(
        tmp_path, STAMPED + "(1970-01-01 00:00:01,-2),(1970-01-01 00:01:00,?):a\n(0,1),(7,2):b"
    )
    assert dated.times.tolist() == [10**9, 60 * 10**9] and counted.times.tolist() == [0, 7]
    np.testing.assert_array_equal(dated.values[:, 0], [-2, np.nan])


def test_arff_and_other_labels(tmp_path):
    ((values, _, label),) = read(tmp_path, ARFF + "% note\n'1,2\\n3,4','b c'\n", ".arff")
    assert (values.tolist(), label) == ([[1, 3], [2, 4]], "b c")
    flat = "@attribute t0 real\n@attribute t1 real\n@attribute y {1,2}\n@data\n5,6,2"
    assert read(tmp_path, flat, ".arff")[0].label == "2"
    assert read(tmp_path, "@targetLabel true\n@data\n1,2:0.5")[0].label == 0.5
    assert read(tmp_path, "@classLabel false\n@data\n1,2:3,4")[0].values.shape == (2, 2)
    assert [s.label for s in read(tmp_path, "@classLabel true a A\n@data\n1:A\n1:a")] == ["A", "a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TS + "1,2:a\n1,x:a", "line 4: 'x' is not a finite number"),
        *((TS + f"1,{odd}:a", f"line 3: '{odd}' is not a finite number") for odd in ("inf", "1_0", "1e999")),
        *((STAMPED + f"({odd},1):a", f"line 4: '{odd}' is not a time") for odd in ("-inf", "nan", "1_0", "")),
        ("@targetLabel true\n@data\n1,2:inf", "line 3: 'inf' is not a finite number"),
        ("@targetLabel true\n@data\n1,2:nan", "line 3: its target is missing"),
        (ARFF + "'1,1_0',a", "line 7: '1_0' is not a finite number"),
        (TS + "1,,2:a", "line 3: '' is not a finite number"),
        (TS + "1,2:c", "line 3: the label 'c' is not among the classes a, b"),
        (TS + "1,2", "line 3: it has 0 channels"),
        (TS + "1:2:a\n1:a", "line 4: it has 1 channels before its label, not 2"),
        ("@dimensions 3\n" + TS + "1:2:a", "line 4: it has 2 channels before its label, not 3"),
        ("@equalLength true\n" + TS + "1,2:a\n1:a", "line 5: channel 0 has 1 values, not 2"),
        ("@timeStamps maybe\n" + TS, "line 1: @timestamps must be followed by true or false"),
        (STAMPED + "(0,1),2,(3,4):a", r"line 4: channel 0 is not a list of \(time,value\) pairs"),
        (STAMPED + "(0,1):(1,1):a", "line 4: its channels have different time stamps"),
        (STAMPED + "(noon,1):a", "line 4: .*noon"),
        ("1,2:a", "line 1: it comes before @data"),
        (TS, "has no series"),
        (ARFF + "'1,2\\n3", "line 7: it is not a quoted series"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"Toy.*{message}"):
        read(tmp_path, text, ".arff" if text.startswith(ARFF) else ".ts")


@pytest.fixture
def root(tmp_path):
    "Twenty series of unequal length, and one of them again. The test file lacks class a."
    (tmp_path / "Toy").mkdir()
    for part, numbers in (("TRAIN", range(12)), ("TEST", [*range(12, 20), 11])):
        lines = [f"{n},1,2{',3' * (n % 2)}:0,{n},0{',1' * (n % 2)}:{'ab'[n > 5]}\n" for n in numbers]
        (tmp_path / "Toy" / f"Toy_{part}.ts").write_text(TS + "".join(lines))
    return tmp_path


def firsts(dataset):
    return [int(sample["values"][0, 0]) for sample in dataset]


def test_splits_share_their_classes_and_record_their_source(root):
    sample = UEA(root, "Toy", "test", record_source=True, record_grid=True)[2]
    assert [int(sample[key]) for key in ("label", "source_split", "source_index")] == [1, 1, 2]
    assert sample["times"].tolist() == sample["grid"].tolist() == [0, 0.5, 1]
    assert firsts(UEA(root, "Toy", ["train", "test"])) == [*range(20), 11]
    assert firsts(UEA(root, "Toy", "test", source_splits=["train", "test"], deduplicate=True)) == [
        *range(12, 20)
    ]


def test_resampling_deals_each_distinct_series_once(root):
    def deal(seed):
        options = {"deduplicate": True, "resample": {"train": 0.7, "val": 0.15, "test": 0.15}}
        return [
            firsts(UEA(root, "Toy", split, resample_seed=seed, **options)) for split in options["resample"]
        ]

    assert [len(split) for split in deal(1)] == [14, 3, 3]
    assert sorted(itertools.chain(*deal(1))) == list(range(20))
    assert deal(1) == deal(1) != deal(2)
    assert len(UEA(root, "Toy", "val", source_splits=["train"], resample={"train": 10, "val": 2})) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "Other"}, "no Other_TRAIN.ts or .arff"),
        ({"view": "spline"}, "view must be"),
        ({"split": "val"}, "make one with resample"),
        ({"split": "test", "resample": {"train": 1.0}}, "split must be among train, all"),
        ({"resample": {"train": 5, "test": 5}}, "add up to 10, but there are 21"),
        ({"resample": {"train": -1.0}}, "resample must map"),
        ({"resample": (0.7, 0.3)}, "resample must map"),
        ({"resample": {"train": "all"}}, "resample must map"),
        ({"resample": {"train": 1.0}, "resample_seed": -1}, "resample_seed must be"),
        ({"split": 1}, "split must be among"),
        ({"basis": "other"}, "basis must be"),
        ({"source_splits": ["val"]}, "source_splits must be"),
        ({"view": "path", "steps": 0}, "steps must be"),
    ],
)
def test_a_bad_argument_is_named(root, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        UEA(root, **{"name": "Toy"} | options)


def test_a_loader_or_a_download_supplies_the_files(root, monkeypatch):
    loaded = UEA("", "Own", "test", loader=lambda *_: (np.array([[0, 1, 4]] * 2), np.ones((2, 3, 1)), [7, 5]))
    assert loaded[0]["times"].tolist() == [0, 0.25, 1] and loaded[0]["label"] == 1

    def fetch(name, extract_path, **_):
        (root / name).rename(Path(extract_path, name))

    monkeypatch.setitem(sys.modules, "aeon.datasets", SimpleNamespace(load_classification=fetch))
    (root / "empty").mkdir()
    assert (
        len(UEA(root / "empty", "Toy", download=True)) == len(UEA(root / "empty", "Toy", download=True)) == 12
    )


def test_every_missing_extra_gives_the_same_advice(root, monkeypatch):
    for module in ("aeon.datasets", "torchcde", "pysiglib.torch_api"):
        monkeypatch.setitem(sys.modules, module, None)
    for extra, options in (
        ("uea", {"name": "Other", "download": True}),
        ("cde", {"view": "coeff"}),
        ("signature", {"view": "path", "depth": 3}),
    ):
        with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
            UEA(root, **{"name": "Toy"} | options)[0]


@pytest.mark.parametrize(
    ("view", "key", "shape", "real"),
    [
        ("raw", "values", (2, 4, 2), [3, 4]),
        ("coeff", "coeffs", (2, 3, 8), [3, 4]),
        ("path", "logsig", (2, 3, 4), [2, 3]),
    ],
)
def test_batches_are_padded_and_masked(root, view, key, shape, real):
    if view == "coeff":
        pytest.importorskip("torchcde")
    dataset = UEA(root, "Toy", view=view, steps=2)
    batch, short = next(iter(series_loader(dataset, 2))), dataset[0][key.replace("logsig", "features")]
    assert batch[key].shape == shape and batch["mask"].sum(1).tolist() == real
    assert torch.equal(batch[key][0, :-1], short) and not batch[key][0, -1].any()
    assert batch["label"].tolist() == [0, 0] and (
        view == "raw" or batch["initial"].tolist() == [[0, 0], [1, 0]]
    )


def test_bad_batches_are_named():
    with pytest.raises(ValueError, match="sample 0 of the batch has no 'features'"):
        data.path_collate([{"values": torch.ones(2, 1)}])
    with pytest.raises(ValueError, match=r"values has shape \[2, 3\] in sample 1"):
        data.pad_collate([{"values": torch.ones(2, 1)}, {"values": torch.ones(2, 3)}])
    with pytest.raises(ValueError, match="empty"):
        next(data.infinite([]))


def test_splines_match_scipy():
    pytest.importorskip("torchcde")
    torch.manual_seed(0)
    values, times = torch.randn(2, 12, 3, dtype=torch.float64), torch.randint(1, 9, (2, 12)).cumsum(1)
    coeffs = ToCubicSplineCoeffs()({"values": values, "times": times + 17 * 10**17})["coeffs"]
    for found, x, t in zip(coeffs, values, times, strict=True):
        d, c, b, a = CubicSpline(t, x, bc_type="natural").c
        np.testing.assert_allclose(found, np.hstack([a, b, 2 * c, 3 * d]), atol=1e-12)
    with pytest.raises(ValueError, match="do not at step 2"):
        ToCubicSplineCoeffs()({"values": values[0, :3], "times": torch.tensor([0, 1, 1])})


def lyndon_brackets(channels, depth):
    "Each bracketed Lyndon word as a row of the tensor algebra, less its scalar."

    def is_lyndon(word):
        return all(word < word[n:] for n in range(1, len(word)))

    def bracket(word):
        if len(word) == 1:
            return np.eye(channels)[word[0]]
        cut = next(n for n in range(1, len(word)) if is_lyndon(word[n:]))
        left, right = bracket(word[:cut]), bracket(word[cut:])
        return np.kron(left, right) - np.kron(right, left)

    levels = range(1, depth + 1)
    words = [word for n in levels for word in itertools.product(range(channels), repeat=n) if is_lyndon(word)]
    return np.array(
        [np.hstack([bracket(w) if n == len(w) else np.zeros(channels**n) for n in levels]) for w in words]
    )


@pytest.mark.parametrize(("basis", "depth"), [("hall", 2), ("lyndon", 2), ("lyndon", 4)])
def test_log_signatures_match_roughpy(basis, depth):
    roughpy, _ = pytest.importorskip("roughpy"), pytest.importorskip("pysiglib")
    torch.manual_seed(0)
    values = torch.randn(2, 10, 3, dtype=torch.float64)
    features = ToWindowedLogSignature(depth, 4, basis)({"values": values})["features"].numpy()
    if basis == "hall":
        assert not features[..., 0].any()
        features = features[..., 1:]
    context = roughpy.get_context(width=3, depth=depth, coeffs=roughpy.DPReal)
    for series, rows in zip(values.numpy(), features @ lyndon_brackets(3, depth), strict=True):
        for path, found in zip(
            [np.vstack([np.zeros(3), series[:3]]), series[2:7], series[6:]], rows, strict=True
        ):
            stream = roughpy.LieIncrementStream.from_increments(np.diff(path, axis=0), ctx=context)
            expected = context.lie_to_tensor(stream.log_signature(roughpy.RealInterval(0, 10)))
            np.testing.assert_allclose(found, np.array(expected)[1:], atol=1e-10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_transforms_keep_the_dtype_and_leave_their_argument_alone(dtype):
    pytest.importorskip("torchcde"), pytest.importorskip("pysiglib")
    sample = {"values": torch.arange(12.0).view(6, 2).to(dtype)}
    steps = [data.AddTime(), data.NormalizeTime(), ToCubicSplineCoeffs(), ToWindowedLogSignature(3, 2)]
    result = data.Compose([*steps, data.SegmentFixedLength(4)])(sample)
    assert {x.dtype for key, x in result.items() if key != "mask"} == {dtype}
    assert list(sample) == ["values"] and sample["values"].flatten().tolist() == list(range(12))


def test_a_short_spline_keeps_its_values_in_a_batch():
    torchcde = pytest.importorskip("torchcde")
    lines = [{"values": torch.linspace(5, 8, n)[:, None]} for n in (10, 3)]
    batch = data.coeff_collate([ToCubicSplineCoeffs()(data.AddTime()(line)) for line in lines])
    spline = torchcde.CubicSpline(batch["coeffs"][1], batch["times"][1])
    at = batch["times"][1, 2] * torch.tensor([0.25, 0.5, 1.0])
    torch.testing.assert_close(spline.evaluate(at)[:, -1], torch.tensor([5.75, 6.5, 8.0]))


def test_a_batch_refuses_mixed_dtypes():
    samples = [{"values": torch.ones(2, 1), "times": torch.tensor(times)} for times in ([0, 1], [0.2, 0.7])]
    with pytest.raises(ValueError, match=r"times is torch\.float32 in sample 1"):
        data.pad_collate(samples)


def twelve_classes(root, name, part):
    return np.zeros((12, 3, 1)), list(range(12))


def test_a_loaders_numbers_stay_its_labels():
    assert [int(sample["label"]) for sample in UEA(".", "Toy", loader=twelve_classes)] == list(range(12))


def test_shares_must_make_a_whole():
    with pytest.raises(ValueError, match=r"shares add up to 0\.7"):
        UEA(".", "Toy", loader=twelve_classes, resample={"train": 0.7})


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("@univariate false\n@data\n1,2,3:4,5,6\n", ".ts", "line 3: it ends in a channel"),
        (STAMPED + "(5,1),(9,2),(1,3):a\n", ".ts", "line 4: its time stamps go backwards"),
        (
            "@attribute t numeric\n" * 3 + "@attribute y {a}\n@data\n1,2,a\n",
            ".arff",
            "line 6: .* 2 values, not 3",
        ),
    ],
)
def test_lines_that_would_be_misread_are_refused(tmp_path, text, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, suffix)

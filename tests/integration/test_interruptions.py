"""A signal or a full disk, at any step of any writer, leaves earlier outputs whole and of one run.

Each command runs in a forked child, which signals itself just before its nth call that changes the disk, for
every n. So the tests are exhaustive, and wait for nothing.
"""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from markets import TINY

import ma_transformer as mt
from ma_transformer import files
from ma_transformer.bench import results
from ma_transformer.cli import main, run
from ma_transformer.cli.common import plain_messages
from ma_transformer.research import report
from ma_transformer.research.study import run_study

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:.*fork")]

STORED = Path(__file__).parents[1] / "python"
MODEL, TICKS = STORED / "model/version_1.safetensors", STORED / "model/version_1.parquet"
WRITERS = ["run", "save", "predict", "convert", "bench"]
STEPS = [(os, "fsync"), (os, "replace"), (os, "rename"), (files, "_exchange"), (shutil, "rmtree")]


class Writer(NamedTuple):
    write: object  # writes into the current folder
    earlier: dict  # what stood there before. The first file leads; the others may lag a kill
    message: str  # the place that a full disk must name


def command(*words):
    sys.argv = ["ma-transformer", *map(str, words)]
    main()


def as_command(call):
    with plain_messages():
        call()


def in_child(write, prepare=int):
    "The exit status, negative for a signal, and the lines of stderr."
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        code = 70
        try:
            sys.stderr, sys.stdout = os.fdopen(writer, "w", 1), open(os.devnull, "w")  # noqa: SIM115
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it,
            for number in (signal.SIGHUP, signal.SIGTERM):  # and nohup, or any other parent, may ignore these
                signal.signal(number, signal.SIG_DFL)
            torch.set_num_threads(1)
            prepare()
            write()
            code = 0
        except SystemExit as stop:
            code = stop.code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)
    os.close(writer)
    with os.fdopen(reader) as said:
        lines = [line for line in said.read().splitlines() if not line.startswith("warning: ")]
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), lines


def before_step(number, strike, steps=STEPS):
    calls = itertools.count(1)

    def stepping(original, *arguments, **options):
        if next(calls) == number:
            strike()
        return original(*arguments, **options)

    for owner, name in steps:
        setattr(owner, name, partial(stepping, getattr(owner, name)))


def lay(contents):
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def visible():
    found = (path for path in Path().rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in found if not path.parts[0].startswith(".")}


def litter():
    return [path.name for path in Path().glob(".*") if any(path.iterdir())]


@pytest.fixture(scope="module")
def study():
    return run_study(mt.simulate_ticks(2000, levels=1), (10,), config=mt.ModelConfig(**TINY), epochs=1)


@pytest.fixture(params=WRITERS)
def writer(request, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("out"))
    if request.param == "run":
        done = request.getfixturevalue("study")
        monkeypatch.setattr(run, "run_study", lambda *_, **__: done)
        monkeypatch.setattr(report, "render_report", lambda *_: "a report" * 1000)
        earlier = dict.fromkeys(["model.safetensors", "metrics.json", "report.html"], b"earlier")
        return Writer(partial(command, "run", "--simulate", 100, "--out", "."), earlier, ".")
    if request.param == "save":  # checkpoints have the same writer
        return Writer(partial(as_command, partial(mt.load(MODEL).save, "m")), {"m": b"earlier"}, "m")
    if request.param == "predict":
        mt.load(MODEL).predict(mt.read_ticks(TICKS))  # so that no child has to import SciPy
        write = partial(command, "predict", MODEL, TICKS, "--device", "cpu", "--out", "f.parquet")
        return Writer(write, {"f.parquet": b"earlier"}, "f.parquet")
    if request.param == "convert":
        shutil.copytree(STORED / "data/fixtures/converted-v1", "ticks")
        write = partial(command, "convert", STORED / "data/fixtures/own.csv", "--out", "ticks", "--overwrite")
        return Writer(write, visible(), str(Path("ticks").resolve()))
    write = partial(results.rotate, results.read_results(STORED / "bench/version_1.jsonl"), Path())
    return Writer(partial(as_command, write), {"new.jsonl": b"last", "old.jsonl": b"before last"}, ".")


def strike_every_step(writer, strike, steps=STEPS):
    "For each step: the status, the message, and the files that a writer struck there leaves."
    lay(writer.earlier)
    assert in_child(writer.write) == (0, []) and not litter()
    later = visible()
    assert later != writer.earlier
    for number in itertools.count(1):
        lay(writer.earlier)
        status, said = in_child(writer.write, partial(before_step, number, strike, steps))
        if status == 0:
            assert number > 1 and visible() == later
            return
        yield status, said, visible(), later


@pytest.mark.parametrize(
    ("writer", "number"),
    [*itertools.product(WRITERS, [signal.SIGINT]), ("bench", signal.SIGTERM), ("save", signal.SIGHUP)],
    indirect=["writer"],
)
def test_ctrl_c_or_kill_leaves_all_earlier_outputs_or_all_new_ones(writer, number):
    for status, said, left, later in strike_every_step(writer, partial(signal.raise_signal, number)):
        assert (status, said) == (-number, [f"error: stopped by {number.name}; earlier outputs are whole"])
        assert left in (writer.earlier, later)
        assert litter() in ([], [".ticks.partial"])  # a conversion's progress is kept on purpose


def test_kill_9_never_mixes_two_runs_and_the_next_run_tidies_up(writer):
    for status, _, left, later in strike_every_step(writer, partial(signal.raise_signal, signal.SIGKILL)):
        assert status == -signal.SIGKILL
        assert left and (left.items() <= writer.earlier.items() or left.items() <= later.items())
        if "ticks/_ticks.json" in later:
            assert left in (writer.earlier, later)
        assert in_child(writer.write) == (0, []) and visible().keys() == later.keys() and not litter()


def no_space():
    raise OSError(errno.ENOSPC, "injected")


def test_a_disk_that_is_found_full_when_flushing(writer):
    for status, said, left, _ in strike_every_step(writer, no_space, [(os, "fsync")]):
        assert (status, said) == (1, [f"error: {writer.message}: No space left on device"])
        assert left == writer.earlier and litter() in ([], [".ticks.partial"])


def test_a_disk_that_fills_up_in_the_middle_of_a_file(writer):
    lay(writer.earlier)
    status, said = in_child(writer.write, partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200, 200)))
    assert (status, said) == (1, [f"error: {writer.message}: File too large"])
    assert visible() == writer.earlier
    assert in_child(writer.write) == (0, []) and not litter()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_printed_results_that_do_not_fit_are_an_error():
    def redirect():
        sys.stdout = open("/dev/full", "w")  # noqa: SIM115

    status, said = in_child(partial(command, "inspect", STORED / "data/fixtures/own.csv"), redirect)
    assert (status, said) == (1, ["error: standard output: No space left on device"])


def test_a_rename_that_fails_brings_the_companions_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay(earlier := dict.fromkeys("abc", b"earlier"))

    def write():
        with files.write_together(Path(), "abc") as scratch:
            for name in "abc":
                (scratch / name).write_text("later")

    for number in (1, 2, 3):  # b steps aside, c steps aside, a is replaced
        assert (
            in_child(partial(as_command, write), partial(before_step, number, no_space, [(os, "replace")]))[0]
            == 1
        )
        assert visible() == earlier and not litter()


def test_where_folders_cannot_be_exchanged_the_next_call_puts_the_earlier_one_back(tmp_path, monkeypatch):
    out = shutil.copytree(STORED / "data/fixtures/converted-v1", tmp_path / "ticks")
    earlier, convert = mt.open_ticks(out)[:], partial(mt.convert_ticks, STORED / "data/fixtures/own.csv", out)
    monkeypatch.setattr(files, "_exchange", lambda *_: False)
    for strike in (no_space, partial(signal.raise_signal, signal.SIGKILL)):
        assert in_child(partial(convert, overwrite=True), partial(before_step, 2, strike, [(os, "rename")]))[
            0
        ]
        with pytest.raises(FileExistsError, match="another conversion"):
            convert()
        assert mt.open_ticks(out)[:].equals(earlier)


def test_a_writer_at_work_is_not_swept_away_by_another(tmp_path):
    with files.atomic_write(tmp_path / "a") as slow:
        slow.write_text("slow")
        with files.atomic_write(tmp_path / "a") as quick:
            quick.write_text("quick")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "slow")]


def test_a_link_is_followed_a_private_file_stays_private_and_a_pipe_is_refused(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with files.atomic_write(tmp_path / "link") as scratch:
        scratch.write_text("later")
    assert (tmp_path / "real").read_text() == "later" and (tmp_path / "link").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="is a pipe or a device"):
        mt.load(MODEL).save(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("package", "ending"),
    [
        ("import signal; signal.raise_signal(signal.SIGINT)", (-signal.SIGINT, "")),
        ("raise ImportError('no libgomp')", (1, "error: no libgomp\n")),
    ],
)
def test_no_traceback_while_the_package_is_still_being_imported(package, ending, tmp_path):
    (tmp_path / "ma_transformer.py").write_text(package)
    done = subprocess.run(
        [sys.executable, "-c", "import _ma_command; _ma_command.main()"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(STORED.parents[1])},
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == ending

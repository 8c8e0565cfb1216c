"""What an install needs, what it says when that is missing, and where the engine may run."""

import ast
import configparser
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ma_core

ROOT = Path(__file__).parents[2]
CMAKE = shutil.which("cmake")
needs_cmake = pytest.mark.skipif(not CMAKE, reason="needs CMake")


def test_every_import_is_a_requirement_or_belongs_to_an_extra():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "settings.ini")
    entries = [entry for key in ("requirements", "extras") for entry in settings["DEFAULT"][key].split()]
    declared = {re.match(r"(\w+:)?([\w-]+)", entry)[2].replace("-", "_") for entry in entries}
    imported = set()
    for file in ROOT.glob("ma_transformer/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module)
    others = {name.partition(".")[0].replace("sklearn", "scikit_learn") for name in imported}
    assert others - sys.stdlib_module_names - {"ma_transformer", "ma_core"} - declared == set()


def test_without_tools_the_install_names_each_one(tmp_path):
    for name in ("setup.py", "settings.ini", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "ma_core-stubs").mkdir()
    without_headers = (
        "import runpy, sysconfig; sysconfig.get_path = lambda *_, **__: '.'; runpy.run_path('setup.py')"
    )
    command = [sys.executable, "-c", without_headers, "build_ext"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    needs = re.findall(r"^  - (.*?):", done.stderr, re.MULTILINE)
    assert needs == ["a C++17 compiler", "make", "CMake", "Python's headers"], done.stderr
    assert done.returncode == 1 and "Traceback" not in done.stderr


def configure(source, build, *options, **environment):
    command = [CMAKE, "-S", source, "-B", build, *options]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@needs_cmake
def test_without_openmp_the_install_says_so(tmp_path):
    code, said = configure(ROOT, tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON")
    assert code == 1 and "The engine needs OpenMP" in said


@needs_cmake
@pytest.mark.parametrize(
    ("release", "reason"), [("11.8", "nvcc 11.8 is older than 12"), ("12.4", "nvcc could not compile")]
)
def test_an_unusable_nvcc_is_named_and_stops_only_a_build_that_insists(release, reason, tmp_path):
    (nvcc := tmp_path / "nvcc").write_text(
        f"#!/bin/sh\necho 'Cuda compilation tools, release {release}'; exit 1"
    )
    nvcc.chmod(0o755)
    code, said = configure(ROOT, tmp_path / "build", "-DMA_CUDA=AUTO", CUDACXX=str(nvcc))
    assert code == 0 and "CMake Warning" in said and f"without CUDA, as {reason}" in said
    code, said = configure(ROOT, tmp_path / "build", "-DMA_CUDA=ON", CUDACXX=str(nvcc))
    assert code == 1 and f"MA_CUDA is ON, but {reason}" in said


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs x86's objdump"
)
def test_wide_instructions_stay_in_the_functions_of_their_instruction_set():
    """The linker keeps one copy of an inline function. If that is the AVX-512 one, an older CPU dies."""
    listing = subprocess.check_output(["objdump", "-d", "--insn-width=15", ma_core.__file__], text=True)
    parts = re.split(r"^[0-9a-f]+ <(.*)>:$", listing, flags=re.MULTILINE)
    functions = list(zip(parts[1::2], parts[2::2], strict=True))
    # An instruction of AVX-512 starts with the byte 62, and one of AVX or AVX2 with c4 or c5.
    for first_byte, namespaces in (("62", "6avx512"), ("c[45]", "6avx512|4avx2")):
        users = [name for name, code in functions if re.search(rf":\t{first_byte} ", code)]
        assert users and [name for name in users if not re.search(namespaces, name)] == []

"""Packages what nbdev exported, and drives CMake to compile the engine `ma_core`.

MA_CUDA=AUTO|ON|OFF chooses whether the CUDA kernels are built; CMAKE_ARGS passes anything else.
"""

import configparser
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
parser = configparser.ConfigParser()
parser.read(ROOT / "settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]


def missing_tools() -> Iterator[str]:
    "What the build needs and this machine lacks, each with its remedy."
    if named := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(named[0]):
            yield f"a C++17 compiler: CXX names {named[0]}, which is not there"
    elif not any(map(shutil.which, ("c++", "g++", "clang++"))):
        yield "a C++17 compiler: install one (g++ on Debian, gcc-c++ on Fedora), or name it in CXX"
    if not (os.environ.get("CMAKE_GENERATOR") or shutil.which("make")):
        yield "make: install it, or set CMAKE_GENERATOR=Ninja"
    if not shutil.which("cmake"):
        yield "CMake: pip install cmake"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sysconfig.get_python_version()
        yield f"Python's headers: install python{version}-dev on Debian, or python{version}-devel on Fedora"


class CMakeBuild(build_ext):  # type: ignore[misc]
    def build_extension(self, ext: Extension) -> None:
        if missing := list(missing_tools()):
            sys.exit("\n  - ".join(["error: ma-transformer compiles its engine, and needs", *missing]))
        # One lasting folder for each interpreter keeps rebuilds incremental.
        build = ROOT / "build" / f"engine-{sys.implementation.cache_tag}"
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        options = [
            f"-DMA_CUDA={os.environ.get('MA_CUDA') or 'AUTO'}",
            "-DMA_PYTHON=ON",
            "-DMA_TESTS=OFF",  # make builds these two in the same folder
            "-DMA_STREAM=OFF",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count() or 1))
        if subprocess.call(["cmake", "-S", ROOT, "-B", build, *options]):
            (build / "CMakeCache.txt").unlink(missing_ok=True)  # or the next try would keep this compiler
            sys.exit("error: CMake could not set up the engine's build, for the reason above")
        if subprocess.call(["cmake", "--build", build, "--target", "ma_core", "-j", jobs]):
            sys.exit("error: the engine did not compile. If nvcc failed above, MA_CUDA=OFF leaves CUDA out")
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(build / target.name), str(target))


class WithoutIndex(build_py):  # type: ignore[misc]
    "Leaves out the index that nbdev keeps among the modules."

    def find_package_modules(self, package: str, folder: str) -> list[tuple[str, str, str]]:
        return [found for found in super().find_package_modules(package, folder) if found[1] != "_modidx"]


extras = defaultdict(list)
for entry in settings["extras"].split():  # extra:requirement
    extra, requirement = entry.split(":")
    extras[extra].append(requirement)

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    keywords=settings["keywords"].split(),
    license="Apache-2.0",
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require=dict(extras),
    packages=[*find_packages(include=["ma_transformer*"]), "ma_core-stubs"],
    py_modules=["_ma_command"],
    package_data={"ma_transformer": ["py.typed"], "ma_core-stubs": ["*.pyi"]},
    entry_points={"console_scripts": settings["console_scripts"].split()},
    ext_modules=[Extension("ma_core", sources=[])],
    cmdclass={"build_ext": CMakeBuild, "build_py": WithoutIndex},
)

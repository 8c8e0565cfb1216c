"""Packages what nbdev exported, and drives CMake to compile the engine `ma_core`.

MA_CUDA=AUTO|ON|OFF chooses whether the CUDA kernels are built; CMAKE_ARGS passes anything else.
"""

import configparser
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
parser = configparser.ConfigParser()
parser.read(ROOT / "settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]


class CMakeBuild(build_ext):  # type: ignore[misc]
    def build_extension(self, ext: Extension) -> None:
        # One lasting folder for each interpreter keeps rebuilds incremental.
        build = ROOT / "build" / f"engine-{sys.implementation.cache_tag}"
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        options = [
            f"-DMA_CUDA={os.environ.get('MA_CUDA', 'AUTO')}",
            "-DMA_PYTHON=ON",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count() or 1))
        subprocess.run(["cmake", "-S", ROOT, "-B", build, *options], check=True)
        subprocess.run(["cmake", "--build", build, "--target", "ma_core", "-j", jobs], check=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(build / target.name), str(target))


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
    extras_require=dict(extra.split(":") for extra in settings["extras"].split()),
    packages=[*find_packages(include=["ma_transformer*"]), "ma_core-stubs"],
    package_data={"ma_transformer": ["py.typed"], "ma_core-stubs": ["*.pyi"]},
    entry_points={"console_scripts": settings["console_scripts"].split()},
    ext_modules=[Extension("ma_core", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)

"""Builds the Python package with the project's own build: see python/python.am."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
NEEDS = "autoconf automake libtool make pkg-config gcc liburcu-dev libck-dev zlib1g-dev"


def run(folder: Path, *command: str) -> None:
    if not shutil.which(command[0]) or subprocess.run(command, cwd=folder, check=False).returncode:
        sys.exit(f"{Path(command[0]).name} failed. Building needs these Debian packages: {NEEDS}")


def cuda_header() -> str:
    """The build requires NVIDIA's wheel that has cuda.h, so that it needs no toolkit."""
    found = [home for entry in sys.path for home in Path(entry).glob("nvidia/cu*/include/cuda.h")]
    return f"--with-cuda={found[0].parents[1]}" if found else "--with-cuda"


class BuildWithMake(build_py):
    """It works on a copy, which leaves the checkout and its build trees as they are."""

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch)
            for name in ("m4", "include", "src", "python", "examples", "tests", "bench"):
                shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.*o"))
            for name in ("configure.ac", "Makefile.am"):
                shutil.copy(ROOT / name, copy)
            run(copy, "autoreconf", "--install")
            # libtool would put any other libdir in the drop-in libraries' search path.
            options = ["--quiet", "--disable-static", "--libdir=/usr/lib", cuda_header()]
            run(copy, str(copy / "configure"), *options)
            run(copy, "make", f"-j{len(os.sched_getaffinity(0))}", "python-package")
            shutil.copytree(copy / "python-package", self.build_lib, dirs_exist_ok=True)


class WithMachineCode(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=re.findall(r"AC_INIT\(.*\[([\d.]+)\]", (ROOT / "configure.ac").read_text())[0],
    packages=["mtpool"],
    package_dir={"": "python"},
    distclass=WithMachineCode,
    cmdclass={"build_py": BuildWithMake, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": "build-wheel"}},
)

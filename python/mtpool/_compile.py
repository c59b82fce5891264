"""Compiles the adapter against the installed PyTorch, whose classes differ in every version."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch

from mtpool._library import FOLDER, PATH, SHARED_PATH, Error

TORCH = Path(torch.__file__).resolve().parent


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]


def _cuda_headers() -> list[Path]:
    """Finds the CUDA headers in PyTorch's dependencies, so that no toolkit is needed.

    The folder crt/ comes from Triton.
    """
    major = str(torch.version.cuda).split(".")[0]
    candidates = [
        *(folder / f"cu{major}/include" for folder in _package_folders("nvidia")),
        *(folder / "cuda_runtime/include" for folder in _package_folders("nvidia")),
        *(folder / "backends/nvidia/include" for folder in _package_folders("triton")),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include",
        Path(sys.prefix) / "include",
    ]
    return [folder for folder in candidates if folder.is_dir()]


def flags() -> list[str]:
    return [
        "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{FOLDER}",
        f"-I{FOLDER / 'include'}",
        *(f"-isystem{folder}" for folder in (TORCH / "include", *_cuda_headers())),
        f"-isystem{TORCH / 'include/torch/csrc/api/include'}",
    ]


def _command(sources: list[Path]) -> list[str]:
    """Compiles as one translation unit, because parsing PyTorch's headers dominates the time."""
    runtime = f"libcudart.so.{str(torch.version.cuda).split('.')[0]}"
    loaded = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    return [
        *shlex.split(os.environ.get("CXX", "c++")),
        *flags(),
        *("-O2", "-DNDEBUG", "-shared", "-fPIC", "-fno-plt", "-fvisibility=hidden"),
        *(part for source in sources for part in ("-include", str(source))),
        *("-x", "c++", os.devnull, "-x", "none"),
        *(str(PATH), str(SHARED_PATH)),
        *(f"-L{TORCH / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"),
        *sorted({path for path in loaded if Path(path).name.startswith(runtime)}),
    ]


def _run(command: list[str]) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise Error(f"mtpool needs a C++20 compiler, and there is no {command[0]}") from None
    if result.returncode:
        raise Error(f"mtpool: compiling for PyTorch {torch.__version__} failed:\n{result.stderr}")


def build(folder: Path) -> Path:
    """Returns the library built from a folder's sources, and compiles it unless it is cached."""
    command = _command(sorted(folder.glob("*.cpp")))
    digest = hashlib.sha256(repr((command, torch.__version__, torch.version.git_version)).encode())
    for source in sorted({*folder.glob("*.?pp"), *FOLDER.rglob("*.h*"), PATH, SHARED_PATH}):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mtpool"
    library = cache / f"{folder.name}-{digest.hexdigest()[:24]}.so"
    if library.exists():
        return library
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # The ranks of a job start together. One compiles, and the others wait for it.
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                partial = library.with_suffix(".partial")
                _run([*command, "-o", str(partial)])
                partial.replace(library)
    except OSError as error:
        raise Error(f"mtpool cannot write {cache} ({error.strerror}); set XDG_CACHE_HOME") from None
    return library

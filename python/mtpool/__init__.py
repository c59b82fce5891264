"""libmtpool as the allocator of PyTorch (mtpool.torch) or CuPy (mtpool.cupy)."""

from mtpool._library import Error, report, version

__all__ = ["Error", "report"]
__version__ = version()

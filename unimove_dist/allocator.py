"""Keeping freed memory in the process. Otherwise every large array faults its pages in again."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def keep_freed_memory(across_threads: bool = False, kernels: int = 384) -> None:
    """For a command's own process: it cannot be undone."""
    # oneDNN keeps a kernel for each shape of product, and the heap grows by about 2 MB for each, up to 1,024 of them.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(kernels))
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)
    if across_threads:
        mallopt(_M_ARENA_MAX, 1)

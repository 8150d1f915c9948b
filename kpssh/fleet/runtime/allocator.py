"""Tunes the garbage collector and the allocator for a process that runs for months."""

import ctypes
import gc
from asyncio.sslproto import SSLProtocol

from kpssh.api.base import Resource

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 * 1024
_TLS_BUFFER_BYTES = 32 * 1024
_mallopt, _malloc_trim = (getattr(ctypes.CDLL(None), name, None) for name in ("mallopt", "malloc_trim"))


def tune_memory() -> None:
    """Call it once everything is imported."""
    # Imported objects live for ever, and scanning them would be half of each full collection's pause.
    gc.freeze()
    # With this threshold a large cluster's snapshot is freed before it can trigger a full collection.
    gc.set_threshold(10_000)
    # asyncio allocates 256 KiB for each read and then shrinks it. With a dynamic mmap threshold, glibc takes
    # those buffers from the heap, which fragments and keeps growing.
    if _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
    # Each watch has a TLS connection, and each of those would hold a buffer of 256 KiB.
    SSLProtocol.max_size = _TLS_BUFFER_BYTES


def prepare_to_fork() -> None:
    """Builds what each child would build for itself, and keeps the collector from writing to shared pages."""
    kinds: list[type[Resource]] = [Resource]
    for kind in kinds:
        kinds += kind.__subclasses__()
        kind.model_rebuild()
    tune_memory()
    release_free_memory()


def release_free_memory() -> None:
    """glibc keeps the free pages that lie between allocations, until it is asked."""
    if _malloc_trim:
        _malloc_trim(0)

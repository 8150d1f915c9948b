"""Names of container images."""

from functools import lru_cache
from zlib import crc32


@lru_cache(maxsize=4096)
def image_digest(name: str) -> str:
    """A short stand-in for the name, which is the same however a pod or a kubelet spells it."""
    name, _, pinned = name.removeprefix("docker.io/").removeprefix("library/").partition("@")
    return f"{crc32((pinned or name.removesuffix(':latest')).encode(errors='replace')):08x}"

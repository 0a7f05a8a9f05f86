"""The kernel cache's folder, and the entries in it that this package writes itself.

An entry is one file, named by the hash of its key. It appears whole or not at all, and holds the hash of its contents.
So processes share the folder without a lock, and a damaged entry is only a miss, which the next write replaces.
"""

import contextlib
import functools
import hashlib
import os
from pathlib import Path

TAICHI_VERSION = "1.7.4"  # as pinned. Asking Taichi would mean importing it, which the cache is there to spare
MAX_BYTES = 100 * 10**6
_SUFFIX = ".entry"
_PACKAGE = Path(__file__).parents[1]


def folders() -> list[Path]:
    """The places for the cache, best first. They may not exist, or be writable."""
    chosen = os.environ.get("TI_OFFLINE_CACHE_FILE_PATH")
    found = [Path(chosen)] if chosen else []
    with contextlib.suppress(RuntimeError):  # there is no home
        found.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "taichi_canny"))
    return [folder for folder in map(_anchored, found) if folder]


@functools.cache
def _anchored(folder: Path) -> Path | None:
    """A relative folder stays where it first was. Taichi crashes at exit if the program has left or removed that."""
    try:
        return folder.absolute()
    except FileNotFoundError:  # the working directory is gone
        return None


@functools.cache
def source_digest() -> str:
    """Changes with all that decides a compiled kernel: the kernels, and the runtime that compiles and calls them."""
    paths = sorted(path for package in ("kernels", "runtime") for path in (_PACKAGE / package).rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def read(key: str) -> bytes | None:
    for path in _paths_of(key):
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == _seal(key, stored[32:]):
                with contextlib.suppress(OSError):
                    os.utime(path)  # the entries that were used longest ago are the first to go
                return stored[32:]
    return None


def write(key: str, contents: bytes) -> None:
    """Save an entry in the first folder that allows it, if any does."""
    for path in _paths_of(key):
        unfinished = path.with_suffix(f".{os.urandom(8).hex()}{_SUFFIX}")  # if a kill leaves it, it ages out
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(_seal(key, contents) + contents)
            unfinished.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                unfinished.unlink()
        else:
            _trim(path.parent)
            return


def _paths_of(key: str) -> list[Path]:
    name = hashlib.sha256(f"{source_digest()} {key}".encode()).hexdigest() + _SUFFIX
    return [] if os.environ.get("TI_OFFLINE_CACHE") == "0" else [folder / name for folder in folders()]


def _seal(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _trim(folder: Path) -> None:
    with contextlib.suppress(OSError):  # another process is trimming too
        total = 0
        for status, path in sorted(((p.stat(), p) for p in folder.glob("*" + _SUFFIX)), key=lambda e: -e[0].st_mtime):
            total += status.st_size
            if total > MAX_BYTES:
                path.unlink()

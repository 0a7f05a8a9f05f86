"""Getting the kernel cache ready for Taichi's own files, before it starts: a folder that it can write, and no damage.

Taichi keeps an index and a file for each kernel, and writes them in place under a lock file. It never removes a lock
that a killed process left, nor replaces a damaged or missing kernel, so every later start would compile again.
"""

import contextlib
import hashlib
import os
import re
import tempfile
import time
from pathlib import Path

from taichi_canny.runtime import cache
from taichi_canny.runtime.compiler.paths import spelled_for_taichi

LOCK_SECONDS = 2  # Taichi holds the lock for milliseconds. If a live one is broken, the next start mends the damage
_private_folders: dict[int, str] = {}  # by process, so that a forked child leaves its parent's alone


def writable_folder() -> str:
    """Taichi crashes at exit without one."""
    for folder in cache.folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            probe = folder / os.urandom(8).hex()  # on Windows `tempfile` retries for hours where it may not write
            probe.touch()
            probe.unlink()
            if spelled_for_taichi(folder):
                return str(folder)
    if os.getpid() not in _private_folders:
        # Windows keeps temporary files in the profile folder, whose name may be the trouble.
        parent = None if spelled_for_taichi(tempfile.gettempdir()) else os.environ["PROGRAMDATA"]
        _private_folders[os.getpid()] = tempfile.mkdtemp(prefix="taichi_canny-", dir=parent)
    return _private_folders[os.getpid()]


def private_folder() -> str | None:
    """This process's temporary one, if it has needed one."""
    return _private_folders.get(os.getpid())


def mend(folder: Path) -> None:
    lock = folder / "ticache.lock"
    with contextlib.suppress(OSError):
        _take(lock)
        try:
            if not _is_whole(folder):  # its index cannot be edited, so everything goes
                for path in (*folder.glob("ticache.tcb"), *folder.glob("*.tic")):
                    path.unlink()
        finally:
            lock.unlink()


def _take(lock: Path) -> None:
    holder, since = None, time.monotonic()
    while True:
        with contextlib.suppress(FileExistsError):
            return lock.touch(exist_ok=False)
        with contextlib.suppress(FileNotFoundError):
            if (made := lock.stat().st_mtime) != holder:
                holder, since = made, time.monotonic()
            if max(time.monotonic() - since, time.time() - made) > LOCK_SECONDS:
                lock.unlink()
        time.sleep(0.01)


def _is_whole(folder: Path) -> bool:
    """Whether the index lists just the kernels that are there, and each that changed since the last look is intact."""
    index, last_look = folder / "ticache.tcb", folder / "ticache.checked"
    kernels = {path.stem.encode(): path for path in folder.glob("*.tic")}
    if not index.exists():
        return not kernels
    listing = index.read_bytes()  # it starts with its own length
    if int.from_bytes(listing[:8], "little") != len(listing) or set(re.findall(rb"T[0-9a-f]{64}", listing)) != {
        *kernels
    }:
        return False
    checked = last_look.stat().st_mtime_ns if last_look.exists() else 0
    for path in kernels.values():
        status = path.stat()
        if max(status.st_mtime_ns, status.st_ctime_ns) >= checked:
            contents = path.read_bytes()  # a header of 24 bytes, the kernel, and the kernel's SHA-256 as text
            if hashlib.sha256(contents[24:-64]).hexdigest().encode() != contents[-64:] or contents[:4] != b"TIC\0":
                return False
    last_look.touch()
    return True

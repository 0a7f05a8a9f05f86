"""Write files so that each is whole or absent, and never in place of someone else's.

Each writer fills a hidden partial file of its own and renames it, so any number of runs may share a folder. It locks
that file meanwhile. The system drops the lock of a process that dies, which tells a leftover from work in progress.
"""

import errno
import os
import re
import secrets
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from taichi_canny.cli.errors import FileError, RunError, cause_of

Result = TypeVar("Result")

_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{24}\.partial")
_TRIES, _SECONDS_BETWEEN_TRIES = 20, 0.05
_SECONDS_TO_TRUST_WITHOUT_LOCKS = 3600

if sys.platform == "win32":
    import msvcrt

    def _lock(file: BinaryIO, *, as_writer: bool) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if as_writer else msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(file: BinaryIO, *, as_writer: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX if as_writer else fcntl.LOCK_SH | fcntl.LOCK_NB)


@contextmanager
def atomically(target: Path) -> Iterator[BinaryIO]:
    """A file that becomes `target` only if the block ends without an error."""
    partial = target.with_name(f".{secrets.token_hex(12)}.partial")
    try:
        if not target.parent.is_dir():
            for folder in reversed(target.parents):  # `parents=True` recurses, and so has a greatest depth
                folder.mkdir(exist_ok=True)
        with partial.open("xb") as file:
            with suppress(OSError):  # some network drives have no locks
                _lock(file, as_writer=True)
            yield file
        when_free(lambda: partial.replace(target))
    except OSError as error:
        # After a full disk, every other file would fail too.
        kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT) else FileError
        raise kind(f"cannot write {target}: {cause_of(error)}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def when_free(action: Callable[[], Result]) -> Result:
    """Windows refuses to rename a file that another process is reading, and the reverse. That soon passes."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return action()
        time.sleep(_SECONDS_BETWEEN_TRIES)
    return action()


def check_replaceable(target: Path, is_ours: Callable[[Path], bool], overwrite: bool | None) -> bool:
    """Raise FileError unless `target` may be written. Return whether that would replace anything.

    `overwrite` is None for a command that lacks the option.
    """
    try:
        status = target.lstat()
        if stat.S_ISLNK(status.st_mode) and target.exists():
            status = target.stat()
        is_broken_link = stat.S_ISLNK(status.st_mode)
        # Even opening a FIFO or a device can hang.
        if not (stat.S_ISREG(status.st_mode) or is_broken_link):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
            raise FileError(f"cannot write {target}: it is {kind}, not a regular file")
        if not (status.st_size or is_broken_link):
            return False  # nothing to lose: `mktemp` makes such files, and so does a power cut
        if overwrite or (not is_broken_link and is_ours(target)):
            return True
    except FileNotFoundError:
        return False
    except OSError as error:
        raise FileError(f"cannot write {target}: {cause_of(error)}") from error
    other_way = "choose another name" if overwrite is None else "pass --overwrite"
    raise FileError(f"{target} exists and was not written by taichi-canny; move it, or {other_way}")


def read_start(path: Path, size: int = 4096) -> bytes:
    """The first bytes of a file that another run may be replacing."""
    with when_free(lambda: path.open("rb")) as file:
        return file.read(size)


def remove_leftovers(folders: Iterable[str]) -> None:
    """Remove the partial files of writers that were killed."""
    suspects: list[Path] = []
    for folder in folders:
        with suppress(OSError):
            suspects += (Path(folder, name) for name in os.listdir(folder) if _PARTIAL_NAME.fullmatch(name))
    # A live writer's file is unlocked too for an instant, once just made and once about to be renamed.
    for _ in range(_TRIES):
        if not (suspects := [path for path in suspects if _has_no_writer(path)]):
            return
        time.sleep(_SECONDS_BETWEEN_TRIES)
    for path in suspects:
        with suppress(OSError):
            path.unlink()


def _has_no_writer(partial: Path) -> bool:
    with suppress(OSError):
        if not partial.is_file():
            return False
        with partial.open("rb") as file:
            try:
                _lock(file, as_writer=False)
            except (BlockingIOError, PermissionError):
                return False
            except OSError:
                return time.time() - partial.stat().st_mtime > _SECONDS_TO_TRUST_WITHOUT_LOCKS
        return True
    return False

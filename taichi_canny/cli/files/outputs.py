"""Write files so that each is whole or absent, and never in place of someone else's."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from taichi_canny.cli.errors import FileError, RunError, cause_of


def _partial(target: Path) -> Path:
    # The same for every run, so that a rerun clears what a kill left. A hash, as the name may be of full length.
    return target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:24]}.partial")


def clear_partial(target: Path) -> None:
    with suppress(OSError):
        _partial(target).unlink()


@contextmanager
def atomically(target: Path) -> Iterator[BinaryIO]:
    """A file that becomes `target` only if the block ends without an error."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_partial(target)
        with _partial(target).open("xb") as file:
            yield file
        _partial(target).replace(target)
    except OSError as error:
        # After a full disk, every other file would fail too.
        kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT) else FileError
        raise kind(f"cannot write {target}: {cause_of(error)}") from error
    finally:
        clear_partial(target)


def refuse_if_present(target: Path) -> None:
    """For a `target` that this command did not write. An empty one holds nothing to lose."""
    if os.path.isfile(target) and target.stat().st_size:
        raise FileError(f"{target} exists and was not written by taichi-canny; move it, or pass --overwrite")

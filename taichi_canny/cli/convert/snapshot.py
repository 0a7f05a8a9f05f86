"""Read an input so that its hash and its pixels come from the same bytes, even if it is edited meanwhile."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from taichi_canny.cli.errors import FileError

_MOST_BYTES_IN_MEMORY = 32 << 20
_BLOCK_BYTES = 1 << 20
_BLOCKS_KEPT = 8  # decoders go back and forth between an index and its data


@dataclass
class Snapshot:
    file: BinaryIO  # gives the bytes that were hashed or, once they have changed, ends early
    sha256: str
    _blocks: "_CheckedBlocks | None" = None

    def check_unchanged(self) -> None:
        """Call this before keeping anything that was decoded, as a decoder may take an early end for the real one."""
        if self._blocks and self._blocks.has_changed:
            raise FileError("changed while it was being read; run the command again")


@contextmanager
def snapshot_of(path: Path) -> Iterator[Snapshot]:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= _MOST_BYTES_IN_MEMORY:
            if not (content := file.read()):
                raise FileError("is empty")
            yield Snapshot(io.BytesIO(content), hashlib.sha256(content).hexdigest())
            return
        blocks = _CheckedBlocks(file)
        with io.BufferedReader(blocks) as reader:
            snapshot = Snapshot(reader, blocks.sha256, blocks)
            try:
                yield snapshot
            except Exception:
                snapshot.check_unchanged()  # the true cause of what looks like a truncated file
                raise


class _CheckedBlocks(io.RawIOBase):
    """A file too large to hold. It is hashed once, and each block that is read again must hash as it did then."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._block = lru_cache(_BLOCKS_KEPT)(self._read_block)
        self._copy: BinaryIO | None = None
        self._hashes = [hashlib.sha256()]  # the running hash, at each boundary between blocks
        while block := file.read(_BLOCK_BYTES):
            self._hashes.append(self._hash_through(len(self._hashes) - 1, block))
        self.sha256 = self._hashes[-1].hexdigest()
        self.has_changed = False
        self._size, self._position = file.tell(), 0

    def _hash_through(self, index: int, block: bytes) -> Any:
        running = self._hashes[index].copy()
        running.update(block)
        return running

    def _read_block(self, index: int) -> bytes:
        start = self._file.seek(index * _BLOCK_BYTES)
        block = self._file.read(min(_BLOCK_BYTES, self._size - start))
        self.has_changed |= self._hash_through(index, block).digest() != self._hashes[index + 1].digest()
        return b"" if self.has_changed else block

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        index, offset = divmod(self._position, _BLOCK_BYTES)
        part = memoryview(self._block(index))[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def fileno(self) -> int:
        """libtiff reads a descriptor, which would pass the checks by, so it gets that of a checked copy.

        With none at all, Pillow would load the whole file for every page.
        """
        if self._copy is None:
            copy, position = tempfile.TemporaryFile(), self._position  # noqa: SIM115
            self._position = 0
            shutil.copyfileobj(self, copy)
            copy.seek(0)
            self._copy, self._position = copy, position
        return self._copy.fileno()

    def close(self) -> None:
        self._block.cache_clear()
        if self._copy:
            self._copy.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

"""Find the pictures and videos among the files and folders that the user named."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from taichi_canny.cli.errors import cause_of
from taichi_canny.cli.files import formats, pictures

Identity = tuple[int, int]


def identity(path: Path) -> Identity | None:
    """What all names of one file share, whatever links or letter case lead to it. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_video(path: Path) -> bool:
    return path.suffix.lower() in formats.VIDEO_SUFFIXES


@dataclass
class Inputs:
    root: Path  # the deepest folder that holds all that was named: OUTPUT mirrors it
    files: list[Path] = field(default_factory=list)
    skipped: int = 0
    failures: dict[Path, str] = field(default_factory=dict)
    read_only: set[Identity | None] = field(default_factory=set)  # input files, and the folders searched for them


def find_inputs(named: Iterable[Path], output: Path, mask: Path | None) -> Inputs:
    """Search `named`, which are absolute, but never `output`. A mask found on the way is not an input."""
    paths = list(dict.fromkeys(named))
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    search = _Search(Inputs(root), identity(output), identity(mask) if mask else None)
    for path in paths:
        search.visit(path)
    found = search.found
    found.files = list(dict.fromkeys(found.files))
    found.read_only = (found.read_only | {search.mask}) - {None}
    return found


@dataclass
class _Search:
    found: Inputs
    output: Identity | None
    mask: Identity | None

    def visit(self, path: Path, parents: tuple[Identity | None, ...] = ()) -> None:
        """`parents` are the folders on the way here; there are none if the user named `path` itself."""
        this = identity(path)
        try:
            if path.is_dir():
                # A link back to a parent would never end.
                if this not in (self.output, *parents):
                    self._visit_folder(path, (*parents, this))
            elif not parents or this is None or this != self.mask:
                self.found.read_only.add(this)
                self._visit_file(path, is_named=not parents)
        except OSError as error:
            self.found.failures[path] = f"cannot be read: {cause_of(error)}"

    def _visit_folder(self, folder: Path, parents: tuple[Identity | None, ...]) -> None:
        self.found.read_only.add(parents[-1])
        for name in sorted(os.listdir(folder)):
            # Hidden entries only look like pictures: macOS's ._photo.jpg, thumbnail caches, Git's objects.
            if name.startswith("."):
                self.found.skipped += 1
            else:
                self.visit(folder / name, parents)

    def _visit_file(self, path: Path, is_named: bool) -> None:
        suffix = path.suffix.lower()
        claims_to_be_media = suffix in formats.PICTURE_SUFFIXES or is_video(path)
        if is_named or claims_to_be_media:
            path.stat()  # raises for a mistyped name or a broken link
        if suffix in formats.UNSUPPORTED_SUFFIXES:
            self.found.failures[path] = f"{suffix} pictures are not supported; export it as PNG, TIFF or JPEG"
        elif path.is_file() and (claims_to_be_media or pictures.has_picture_signature(path)):
            self.found.files.append(path)
        else:
            self.found.skipped += 1

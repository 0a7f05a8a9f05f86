"""A module for each kind of picture. Each has `pages(file)`, which returns a decoder for every page."""

from taichi_canny.cli.errors import FileError


def unsupported(pictures: str) -> FileError:
    return FileError(f"{pictures} are not supported; export it as an ordinary PNG, TIFF or JPEG")

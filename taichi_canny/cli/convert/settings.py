"""The options that decide an output's pixels, and the record of them that each output carries."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

# Raise the version whenever the same settings come to give other pixels: older outputs are then redone.
_RECORD_VERSION = 1
RECORD_PREFIX = '{"taichi-canny": '


@dataclass(frozen=True)
class Settings:
    low: float = 100.0
    high: float = 200.0
    auto: str | None = None
    aperture: int = 3
    l2: bool = False
    channels: int = 1
    value_range: tuple[float, float] | None = None
    resize: int | tuple[int, int] | None = None  # the short side, or (width, height)
    blur: tuple[int, float] | None = None  # size and sigma
    mask: Path | None = None
    mask_sha256: str | None = None
    preview: bool = False
    codec: str | None = None

    def record(self, source: BinaryIO) -> str:
        """What an output of `source` is made from. Equal records mean equal outputs.

        The input is known by its content, since copies and archives keep or reset times at will.
        """
        settings = asdict(self)
        del settings["mask"]
        return json.dumps({"taichi-canny": _RECORD_VERSION, "input_sha256": sha256(source), "settings": settings})


def sha256(file: BinaryIO) -> str:
    """Hash a newly opened file, and rewind it."""
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    file.seek(0)
    return digest.hexdigest()

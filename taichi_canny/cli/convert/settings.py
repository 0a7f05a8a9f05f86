"""The options that decide an output's pixels."""

from dataclasses import dataclass

# Raise the version whenever the same input and settings come to give other pixels: older outputs are then redone.
RECORD_VERSION = 2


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
    mask_sha256: str | None = None  # of the decoded mask, so that it describes the very pixels in use
    preview: bool = False
    codec: str | None = None

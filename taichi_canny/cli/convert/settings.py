"""The options that decide an output's pixels."""

from dataclasses import dataclass
from typing import Any

# Raise the version whenever the same input and settings come to give other pixels: older outputs are then redone.
RECORD_VERSION = 5


@dataclass(frozen=True)
class Settings:
    low: float = 100.0
    high: float = 200.0
    auto: str | None = None
    aperture: int = 3
    l2: bool = False
    sigma: float | None = None
    channels: int = 1
    bands: tuple[int, ...] | None = None  # from 1
    value_range: tuple[float, float] | None = None
    resize: int | tuple[int, int] | None = None  # the short side, or (width, height)
    blur: tuple[int, float] | None = None  # size and sigma
    mask_sha256: str | None = None  # of the decoded mask, so that it describes the very pixels in use
    preview: bool = False
    codec: str | None = None

    @property
    def gradient_options(self) -> dict[str, Any]:
        """Those that Canny and its automatic thresholds share."""
        return {"aperture": self.aperture, "l2": self.l2, "sigma": self.sigma}

    def thresholds(self, white: int) -> tuple[float, float]:
        """In the levels of a picture that has this white."""
        return (self.low, self.high) if white == 255 else (self.low * white / 255, self.high * white / 255)

    def resized(self, width: int, height: int) -> tuple[int, int]:
        if not isinstance(side := self.resize, int):
            return side or (width, height)
        short = min(width, height)
        return (2 * width * side + short) // (2 * short), (2 * height * side + short) // (2 * short)

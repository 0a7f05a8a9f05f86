"""Write sub-pixel edge points as CSV."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from taichi_canny.cli.files.outputs import read_start

HEADER = b"frame,x,y,normal_x,normal_y,magnitude\n"
_ROW = "%d,%.4f,%.4f,%.6f,%.6f,%.9g\n"
_ROWS_AT_ONCE = 65536


def write_points(file: BinaryIO, table: np.ndarray, first_frame: int) -> None:
    """Append `Detection.points`, numbering the batch's pictures from `first_frame`."""
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[start : start + _ROWS_AT_ONCE].astype(np.float64)
        rows[:, 0] += first_frame
        file.write((_ROW * len(rows) % tuple(rows.ravel().tolist())).encode())


def is_points_file(path: Path) -> bool:
    return read_start(path).startswith(HEADER)

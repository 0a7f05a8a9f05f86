"""Install the package into `.venv`, and write the edges of a photograph to `edges.png`."""

import ctypes.util
import sys

from environment import ROOT, install, provide, python

install(".")
if sys.platform == "linux" and not ctypes.util.find_library("X11"):  # Taichi links it, even without a display
    provide("x11", "xorg-libx11")
python("-m", "taichi_canny", "docs/images/astronaut.jpg", "-o", ROOT / "edges.png")
print(f"Wrote {ROOT / 'edges.png'}")

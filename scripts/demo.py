"""Install the package into `.venv`, and write the edges of a photograph to `edges.png`."""

from environment import ROOT, install, provide_x11, python

install("--editable", ".")
provide_x11()
python("-m", "taichi_canny", "docs/images/astronaut.jpg", "-o", ROOT / "edges.png")
print(f"Wrote {ROOT / 'edges.png'}")

"""Install all that the tests need into `.venv`, and run them. Further arguments go to pytest."""

import argparse
import sys

from environment import install, provide, python

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--backend",
    action="append",
    choices=["cpu", "lavapipe", "cuda", "vulkan", "metal"],
    help="may be repeated; lavapipe is software Vulkan (default: cpu, and on Linux lavapipe too)",
)
options, pytest_arguments = parser.parse_known_args()

install("--editable", ".[test]")
on_linux, drivers = sys.platform == "linux", {}
if on_linux:
    prefix = provide("vulkan", "mesa-lavapipe", "libvulkan-loader", "spirv-tools", "xorg-libx11")
    manifest = prefix / "share/vulkan/icd.d/lvp_icd.x86_64.json"
    drivers = {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest}
for backend in options.backend or (["cpu", "lavapipe"] if on_linux else ["cpu"]):
    name, variables = ("vulkan", drivers) if backend == "lavapipe" else (backend, {})
    python("-m", "pytest", "-n", "auto", "--maxprocesses=8", *pytest_arguments, TAICHI_CANNY_BACKEND=name, **variables)

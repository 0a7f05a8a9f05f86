"""Set-up for the other scripts: a virtual environment in `.venv`, and system libraries from conda-forge inside it."""

import ctypes.util
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
OLDEST_PYTHON, NEWEST_PYTHON = "3.10", "3.13"
PYTEST = "-m", "pytest", "-n", "auto", "--maxprocesses=8"
LAVAPIPE_MANIFEST = "share/vulkan/icd.d/lvp_icd.x86_64.json"  # under a prefix

_CONDA_INSTALL = """
import asyncio, os, sys, rattler
async def install(prefix, platform, *names):
    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    system = [] if platform else rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], names, platforms=[subdir, "noarch"], virtual_packages=system)
    await rattler.install(records, prefix, platform=subdir, show_progress=False)
asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # its worker threads can crash an interpreter that is shutting down
"""


def run(*command: object, **variables: object) -> None:
    """Run a program in the repository, and stop if it fails."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    if status := subprocess.run(list(map(str, command)), cwd=ROOT, env=environment).returncode:
        sys.exit(status)


def python(*arguments: object, **variables: object) -> None:
    run(PYTHON, *arguments, **variables)


def install(*pip_arguments: str) -> None:
    # Checked first, since an environment made by the wrong Python would outlast the mistake.
    oldest, newest = (tuple(map(int, version.split("."))) for version in (OLDEST_PYTHON, NEWEST_PYTHON))
    if not oldest <= sys.version_info[:2] <= newest:
        needed = f"Python {OLDEST_PYTHON} to {NEWEST_PYTHON}"
        sys.exit(f"This needs {needed}, and this is {sys.version.split()[0]}. Run this with one of those.")
    # An earlier try may have stopped before pip, as Debian's Python does without python3-venv.
    if not shutil.which("pip", path=PYTHON.parent):
        venv.create(VENV, with_pip=True)
    python("-m", "pip", "install", "--quiet", *pip_arguments)


def install_from_debian(*packages: str) -> None:
    """Asks for root only if one of them is missing."""
    if subprocess.run(["dpkg", "--status", *packages], capture_output=True).returncode:
        apt = *(["sudo"] if os.geteuid() else []), "apt-get", "-qq"
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", *packages)


def fetch(name: str, *packages: str, platform: str = "") -> Path:
    """Install conda-forge's packages under `.venv/name`, for this machine or for a `platform` such as "win-64"."""
    prefix = VENV / name
    done = prefix / "complete"
    if not done.exists():
        install("py-rattler>=0.30")
        python("-c", _CONDA_INSTALL, prefix, platform, *packages)
        done.touch()
    return prefix


def provide(name: str, *packages: str) -> Path:
    """Fetch Linux packages, and put them on the paths."""
    prefix = fetch(name, *packages)
    for variable, folder in (("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")):
        os.environ[variable] = os.pathsep.join(filter(None, [str(prefix / folder), os.environ.get(variable)]))
    return prefix


def lavapipe_in(prefix: Path) -> Path:
    """Get conda-forge's build ready to start, and return its manifest."""
    # Without this it makes a folder of its own, and aborts if another worker has just done so.
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
    return prefix / LAVAPIPE_MANIFEST


def provide_lavapipe() -> Path:
    """Software Vulkan, with the loader and the SPIR-V tools. Returns the driver's manifest."""
    return lavapipe_in(provide("vulkan", "mesa-lavapipe", "libvulkan-loader", "spirv-tools", "xorg-libx11"))


def provide_x11() -> None:
    """Taichi links it, even without a display."""
    if sys.platform == "linux" and not ctypes.util.find_library("X11"):
        provide("x11", "xorg-libx11")

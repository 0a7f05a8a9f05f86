"""Set-up for the other scripts: a virtual environment in `.venv`, and system libraries from conda-forge inside it."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

_CONDA_INSTALL = """
import asyncio, os, sys, rattler
async def install(prefix, *names):
    records = await rattler.solve(["conda-forge"], names, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # its worker threads can crash an interpreter that is shutting down
"""


def python(*arguments: object, **variables: object) -> None:
    """Run the environment's Python in the repository, and stop if it fails."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    if status := subprocess.run([PYTHON, *map(str, arguments)], cwd=ROOT, env=environment).returncode:
        sys.exit(status)


def install(requirement: str) -> None:
    # Checked first, since an environment made by the wrong Python would outlast the mistake.
    if not (3, 10) <= sys.version_info[:2] <= (3, 13):
        sys.exit(f"This needs Python 3.10 to 3.13, and this is {sys.version.split()[0]}. Run this with one of those.")
    # An earlier try may have stopped before pip, as Debian's Python does without python3-venv.
    if not shutil.which("pip", path=PYTHON.parent):
        venv.create(VENV, with_pip=True)
    python("-m", "pip", "install", "--quiet", "--editable", requirement)


def provide(name: str, *packages: str) -> Path:
    """Install conda-forge's Linux packages under `.venv/name`, which needs no root, and put them on the paths."""
    prefix = VENV / name
    done = prefix / "complete"
    if not done.exists():
        python("-m", "pip", "install", "--quiet", "py-rattler")
        python("-c", _CONDA_INSTALL, prefix, *packages)
        done.touch()
    for variable, folder in (("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")):
        os.environ[variable] = os.pathsep.join(filter(None, [str(prefix / folder), os.environ.get(variable)]))
    return prefix

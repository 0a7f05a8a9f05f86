"""Ways to run the command, to change what it finds installed, and to act while it runs."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time

from systems import OWN_TERMINAL

from taichi_canny.cli import main
from taichi_canny.cli.convert.detection import Detector

# The package may be only on PYTHONPATH, with no script installed.
_SCRIPT = shutil.which("taichi-canny", path=sysconfig.get_path("scripts"))
COMMAND = [_SCRIPT] if _SCRIPT else [sys.executable, "-m", "taichi_canny"]


def run(*arguments, **options):
    """Run the installed command."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def start(*arguments):
    """Start the installed command in a terminal of its own."""
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **OWN_TERMINAL)


def call(*arguments):
    """Run the command in this process, which saves starting Taichi again. Returns its exit status."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def with_module(folder, name, source):
    """An environment in which importing `name` runs `source`, whether or not a module of that name is installed."""
    (folder / f"{name}.py").write_text(source)
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def hide_vulkan(monkeypatch):
    """Processes started from now on find no Vulkan driver."""
    for variable in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(variable, os.devnull)


def on_first_canny(monkeypatch, action):
    """Do `action` in the middle of the next run of `call`, which must be of one file."""

    def interposed(*arguments, real=Detector.__call__, **options):
        monkeypatch.setattr(Detector, "__call__", real)
        action()
        return real(*arguments, **options)

    monkeypatch.setattr(Detector, "__call__", interposed)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, f"the command ended too soon: {process.stderr.read()}"
        time.sleep(0.002)

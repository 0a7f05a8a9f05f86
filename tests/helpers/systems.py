"""What the tests must do differently on some systems: Windows above all, and software drivers."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys

import psutil
import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
NOT_FOUND = ctypes.FormatError(2).rstrip(".") if WINDOWS else "No such file"  # the system's words, from `stat`

# For `Popen`, so that Ctrl-C reaches only that program and its children: a console or a process group of their own.
OWN_TERMINAL = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}

needs_gcc = pytest.mark.skipif(sys.platform != "linux", reason="needs gcc")

_PRESS_CTRL_C = """
import ctypes, sys
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
kernel32.SetConsoleCtrlHandler(None, True)  # this process ignores it
kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


def is_software(device):
    """Whether it is a Vulkan driver that runs on the CPU, and so is slow."""
    return "llvmpipe" in device.name or "SwiftShader" in device.name


def posix_only(subject):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {subject}")


def hear_ctrl_c():
    """A shell's background job ignores Ctrl-C, and so would every program that a test interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if WINDOWS:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)


def press_ctrl_c(process):
    """For a process in its `OWN_TERMINAL`."""
    if not WINDOWS:
        return os.killpg(process.pid, signal.SIGINT)
    # Only a process on its console can do it, and the program must not finish while that one starts.
    family = psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)
    with contextlib.ExitStack() as afterwards:
        for member in family:
            if "conhost" not in member.cmdline()[0]:
                member.suspend()
                afterwards.callback(member.resume)
        subprocess.run([sys.executable, "-c", _PRESS_CTRL_C, str(process.pid)], check=True)


def kill_with_children(process):
    """For a process in its `OWN_TERMINAL`."""
    if not WINDOWS:
        return os.killpg(process.pid, signal.SIGKILL)
    children = []
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True)
    for member in (process, *children):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()


def link(path, target):
    """Make a symbolic link, or skip the test."""
    is_folder = not os.path.isfile(os.path.join(os.path.dirname(path), target))
    with contextlib.suppress(*[OSError] * WINDOWS):
        os.symlink(os.path.normpath(target), path, target_is_directory=is_folder)
    if not os.path.islink(path):
        pytest.skip("needs symbolic links, which Wine lacks and Windows allows only in Developer Mode")

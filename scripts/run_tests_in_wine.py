"""Run the tests on Windows, under Wine, from a Debian machine. Further arguments go to pytest.

Wine comes from Debian, Python for Windows from conda-forge and the wheels from PyPI. All but Wine is kept in `.venv`.
"""

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from environment import PYTEST, ROOT, VENV, fetch, install, install_from_debian, lavapipe_in, python, run

PYTHON_VERSION = "3.11"
USER = "José"  # so that the profile folder, and with it every temporary file, has a name that is not ASCII
# Those that come with Python. NumPy and JAX crash on Wine's own.
MICROSOFTS_LIBRARIES = "ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1"
DEFAULT_TESTS = {
    "cpu": "tests",
    "vulkan": "tests/ops/test_canny.py tests/ops/test_canny_stages.py tests/ops/test_hysteresis.py "
    "tests/ops/test_opencv.py",
}


def install_windows_python() -> Path:
    # Two folders down, or it would find `.venv/pyvenv.cfg` and take that for its own.
    home = fetch("windows/python", f"python={PYTHON_VERSION}", platform="win-64")
    install("uv")
    target = "--target", home / "Lib/site-packages", "--python-platform=windows", f"--python-version={PYTHON_VERSION}"
    wheels = "--only-binary=:all:", "--requirements=pyproject.toml", "--extra=test", "pip", "setuptools"
    python("-m", "uv", "--quiet", "pip", "install", *target, *wheels)
    return home


@contextlib.contextmanager
def screen() -> Iterator[str]:
    """A virtual one, which Wine's Vulkan needs."""
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


@contextlib.contextmanager
def windows(home: Path) -> Iterator[None]:
    """Start Wine, and afterwards end all that runs in it."""
    with screen() as display:
        os.environ.update(
            DISPLAY=display,
            USER=USER,
            LC_ALL="C.UTF-8",  # for which Wine's ANSI code page is 1252
            WINEPREFIX=str(VENV / "windows/wine"),
            WINEDEBUG="-all",
            WINEPATH=f"Z:{home};Z:{home}/Library/bin",
            # No offers to download .NET or a browser, no debugger and no menu entries.
            WINEDLLOVERRIDES=f"mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;{MICROSOFTS_LIBRARIES}=n,b",
            KMP_AFFINITY="disabled",  # torch's OpenMP asks for a processor map that Wine lacks
        )
        try:
            run("wine", "winecfg", "-v", "win10")
            # The first window starts the desktop, which would inherit a test's pipes and hold them open.
            subprocess.Popen(["wine", "notepad"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            yield
        finally:
            subprocess.run(["wineserver", "--kill"])


def windows_python(home: Path, *arguments: str, **variables: str) -> None:
    """Its streams are pipes, since Python does not start under Wine if one is a file."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["wine", home / "python.exe", *arguments], cwd=ROOT, env=os.environ | variables, **pipes
    ) as program:
        program.stdin.close()
        while output := program.stdout.read1():
            print(output.decode("cp1252", "replace"), end="", flush=True)
    if program.returncode:
        sys.exit(program.returncode)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--backend",
    action="append",
    choices=DEFAULT_TESTS,
    help="may be repeated (default: every test on the CPU, then Canny's on software Vulkan)",
)
options, pytest_arguments = parser.parse_known_args()

install_from_debian("wine", "wine64", "xvfb", "libvulkan1")
lavapipe = lavapipe_in(fetch("lavapipe", "mesa-lavapipe"))
home = install_windows_python()
with windows(home):
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    windows_python(home, "-m", "pip", "install", "--quiet", "--no-warn-script-location", *offline, "--editable", ".")
    for backend in options.backend or DEFAULT_TESTS:
        tests = f"--override-ini=testpaths={DEFAULT_TESTS[backend]}"  # used unless the arguments name some
        # Chosen out here, since Linux's Vulkan loader does not see the variables that a Windows program sets.
        driver = str(lavapipe) if backend == "vulkan" else os.devnull
        variables = {"TAICHI_CANNY_BACKEND": backend, "VK_DRIVER_FILES": driver, "VK_ICD_FILENAMES": driver}
        windows_python(home, *PYTEST, tests, *pytest_arguments, **variables)

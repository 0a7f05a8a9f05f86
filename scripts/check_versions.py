"""Run a short set of tests at both ends of the versions that pyproject.toml allows. Further arguments go to pytest.

The oldest Python gets the lowest declared version of each dependency, and the newest Python gets the newest.
"""

import argparse

from environment import NEWEST_PYTHON, OLDEST_PYTHON, PYTEST, PYTHON, VENV, fetch, install, provide_x11, python, run

# Each with the module that it provides.
EXTRAS = {"video": "av", "ray": "ray.data", "dask": "dask.array", "bench": "matplotlib.figure"}
ENDS = {"oldest": (OLDEST_PYTHON, "lowest-direct"), "newest": (NEWEST_PYTHON, "highest")}

# The command's tests use every dependency and, through `doctor`, every stage. None of these needs torch or JAX.
TESTS = ("tests/cli", "tests/ops/test_user_cases.py", "tests/ops/test_canny_in_chunks.py")
TOO_SLOW = "interruptions"  # a word in the names of tests, or of their files


def uv(*arguments: object) -> None:
    python("-m", "uv", "--quiet", *arguments)


def check(end: str, pytest_arguments: list[str]) -> None:
    version, resolution = ENDS[end]
    home = VENV / end
    interpreter = home / PYTHON.relative_to(VENV)
    uv("venv", "--clear", "--python", fetch(f"python{version}", f"python={version}"), home)

    # Only the product's own dependencies are pinned. The test tools state no lower bounds.
    pins, extras = home / "pins.txt", [f"--extra={name}" for name in EXTRAS]
    how = "--python", home, "--only-binary=:all:"
    choice = f"--resolution={resolution}", "--no-deps", "--no-header", "--no-annotate"
    uv("pip", "compile", *how, "pyproject.toml", *extras, *choice, "--output-file", pins)
    print(f"Python {version} with", *pins.read_text().split(), flush=True)
    uv("pip", "install", *how, "--constraints", pins, "--editable", f".[{','.join(EXTRAS)}]")
    # Checked now, as the test tools may bring a dependency that is missing, and a test may skip if an import fails.
    run(interpreter, "-c", f"import {', '.join(EXTRAS.values())}")

    uv("pip", "install", *how, "--constraints", pins, "--editable", ".[test-light]")
    # The reference must be today's OpenCV, which runs on an older NumPy than it asks for.
    uv("pip", "install", *how, "--no-deps", "--upgrade", "opencv-python-headless")
    selection = *TESTS, "-k", f"not {TOO_SLOW}"
    run(interpreter, *PYTEST, *selection, *pytest_arguments)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=ENDS, help="check one end (default: both)")
options, pytest_arguments = parser.parse_known_args()

install("uv")
provide_x11()
for end in [options.only] if options.only else ENDS:
    check(end, pytest_arguments)

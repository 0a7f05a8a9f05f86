"""Install all that the tests need into `.venv`, and run them. Further arguments go to pytest."""

import argparse
import sys
from pathlib import Path

from environment import LAVAPIPE_MANIFEST, PYTEST, install, install_from_debian, provide, provide_lavapipe, python
from validation import validation

# Each with its Debian package and its manifest. They run under the validation layer.
DEBIAN_DRIVERS = {
    "debian-lavapipe": ("mesa-vulkan-drivers", Path("/usr", LAVAPIPE_MANIFEST)),
    "swiftshader": ("chromium-common", Path("/usr/lib/chromium/vk_swiftshader_icd.json")),
}
# What those run unless the arguments name tests: every kernel, the snakes and the transfers.
DRIVER_TESTS = "tests/runtime/on_further_drivers.py tests/ops/test_hysteresis.py tests/runtime/test_vulkan.py"


def run_tests(backend: str, *arguments: str, **variables: object) -> None:
    python(*PYTEST, *arguments, TAICHI_CANNY_BACKEND=backend, **variables)


def run_on_driver(manifest: Path, *arguments: str, **variables: object) -> None:
    run_tests("vulkan", *arguments, VK_DRIVER_FILES=manifest, VK_ICD_FILENAMES=manifest, **variables)


def run_validated(package: str, manifest: Path, *arguments: str) -> None:
    install_from_debian(package)
    install("vulkan")
    layers = provide("validation", "vulkan-validation-layers") / "share/vulkan/explicit_layer.d"
    with validation(layers) as variables:
        run_on_driver(manifest, f"--override-ini=testpaths={DRIVER_TESTS}", *arguments, **variables)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--backend",
    action="append",
    choices=["cpu", "lavapipe", *DEBIAN_DRIVERS, "cuda", "vulkan", "metal"],
    help="may be repeated. lavapipe is software Vulkan. debian-lavapipe and swiftshader are too, but need Debian, and "
    "run a shorter set under Vulkan's validation layer (default: cpu, and on Linux lavapipe too)",
)
options, pytest_arguments = parser.parse_known_args()

install("--editable", ".[test]")
if on_linux := sys.platform == "linux":
    lavapipe = provide_lavapipe()
for backend in options.backend or (["cpu", "lavapipe"] if on_linux else ["cpu"]):
    if backend in DEBIAN_DRIVERS:
        run_validated(*DEBIAN_DRIVERS[backend], *pytest_arguments)
    elif backend == "lavapipe" and on_linux:
        run_on_driver(lavapipe, *pytest_arguments)
    else:
        run_tests(backend, *pytest_arguments)

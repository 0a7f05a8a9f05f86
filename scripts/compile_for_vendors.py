"""Compile the kernels with Mesa's compilers for AMD, Intel, Apple and Adreno GPUs, and print registers and spills.

It needs Debian on x86-64, and no GPU: no kernel runs. Figures are for a call's worst task, in each compiler's own unit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from environment import PYTHON, ROOT, install, provide_lavapipe, python
from vendors import mesa

FOLDER = Path(__file__).parent / "vendors"


class Vendor(NamedTuple):
    driver: str
    shim: str
    gpu: dict[str, str]  # the variables that tell the shim which one to be
    registers: str  # the names of the driver's statistics
    spills: str


VENDORS = {
    "amd": Vendor("radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"}, "VGPRs", "Spilled VGPRs"),
    "intel": Vendor("intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "tgl"}, "Max live registers", "Spills"),
    "apple": Vendor("asahi", "asahi", {}, "GPRs", "Spills"),
    "adreno": Vendor("freedreno", "freedreno", {"FD_GPU_ID": "630"}, "Registers used", "STP Count"),
}


def compile_tasks(vendor: Vendor, files: list[Path]) -> dict[str, Any]:
    command = [*mesa.launcher(vendor.driver, vendor.shim), PYTHON, FOLDER / "pipeline_statistics.py", *files]
    done = subprocess.run(command, env=os.environ | vendor.gpu, capture_output=True, text=True)
    if done.returncode:  # otherwise the shims only list the requests that they ignored
        sys.exit(f"Mesa's {vendor.driver} driver failed:\n{done.stderr}")
    return json.loads(done.stdout)


def export(folder: Path, calls: str, vendor_ids: dict[str, int]) -> dict[str, dict[str, list[str]]]:
    """Each vendor's tasks, by call. Taichi exports SPIR-V only while it has a Vulkan device, so it gets lavapipe."""
    variables = {"VK_DRIVER_FILES": provide_lavapipe(), "TI_OFFLINE_CACHE": 0}
    arguments = FOLDER / "export_tasks.py", folder, calls, json.dumps(vendor_ids)
    python(*arguments, PYTHONPATH=ROOT / "tests/helpers", **variables)
    return json.loads((folder / "index.json").read_text())


def measure(vendor: Vendor, folder: Path, calls: dict[str, list[str]]) -> list[str]:
    """A column of the table."""
    names = {name for tasks in calls.values() for name in tasks}
    found = compile_tasks(vendor, [folder / f"{name}.spv" for name in names])["tasks"]
    figures = {name: (found[name][vendor.spills], found[name][vendor.registers]) for name in names}
    worst = [max([figures[name] for name in tasks], default=(0, 0)) for tasks in calls.values()]
    return [f"{registers:9} {spills:6}" for spills, registers in worst]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--vendor", action="append", choices=VENDORS, help="may be repeated (default: all)")
parser.add_argument("--calls", default="", metavar="REGEX", help="only the rows that it matches, such as 'aperture 3'")
options = parser.parse_args()

install("--editable", ".", "vulkan")
mesa.set_up()
devices = {name: compile_tasks(VENDORS[name], []) for name in options.vendor or VENDORS}
with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor() as threads:
    index = export(Path(temporary), options.calls, {name: device["vendor_id"] for name, device in devices.items()})
    columns = list(threads.map(lambda name: measure(VENDORS[name], Path(temporary), index[name]), devices))
if not (rows := list(next(iter(index.values())))):
    parser.error(f"--calls={options.calls!r} matches no call")

for name, device in devices.items():
    print(f"{name}: {device['name']}, Mesa {device['version']}")
width = max(map(len, rows))
print(" " * width, *[f"{name:>16}" for name in devices], sep="  ")
print(" " * width, *["registers spills"] * len(devices), sep="  ")
for row, *cells in zip(rows, *columns, strict=True):
    print(row.ljust(width), *cells, sep="  ")

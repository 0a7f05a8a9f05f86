"""The file that `--report` writes."""

import json
import re
from pathlib import Path

from taichi_canny.cli.convert.progress import Tally
from taichi_canny.cli.files.outputs import atomically, check_replaceable, read_start

_REPORT_VERSION = 1
# How every report begins. Someone else's JSON may be far too large to parse.
_REPORT_START = re.compile(rb'{\s*"version": \d+,\s*"device": .*,\s*"converted": \d+,\s*"up_to_date": ')


def save_report(tally: Tally, path: Path, overwrite: bool) -> None:
    contents = {
        "version": _REPORT_VERSION,
        "device": tally.device,
        "converted": tally.converted,
        "up_to_date": tally.up_to_date,
        "skipped": tally.skipped,
        "pictures_written": tally.pictures,
        "pictures_without_edges": tally.blank,
        "outputs_replaced": tally.replaced,
        "outputs_removed": tally.removed,
        "failures": [{"file": str(source), "cause": cause} for source, cause in sorted(tally.failures.items())],
        "seconds": {"total": tally.elapsed, **tally.seconds},
        "worker_seconds": tally.worker_seconds,
    }
    check_replaceable(path, is_report, overwrite)
    with atomically(path) as file:
        file.write(json.dumps(contents, indent=2).encode() + b"\n")


def is_report(path: Path) -> bool:
    return bool(_REPORT_START.match(read_start(path)))

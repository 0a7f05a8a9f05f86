"""The file that `taichi-canny doctor --report` writes: the machine and the findings, without names or home paths."""

import contextlib
import getpass
import json
import locale
import os
import platform
import re
from pathlib import Path
from typing import Any

from taichi_canny.bench import known_answers, machine
from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.outputs import atomically, check_replaceable, read_start
from taichi_canny.runtime import advice, cache, host

FORMAT = "taichi-canny-doctor"
# Variables that steer a backend. Of those that hold paths or a GPU's serial number, only the names are reported.
_SETTINGS = ("TAICHI_CANNY_", "TI_", "CUDA_", "VK_", "MESA_", "RADV_", "MVK_", "MTL_", "LD_", "DYLD_")
_PLAIN_VALUE = re.compile(r"[-\d,.]*|auto|cuda|metal|vulkan|cpu")


def check_path(path: Path) -> None:
    """Raise FileError unless it is free, or holds an earlier report."""
    if not os.path.isdir(path.parent):
        raise FileError(f"cannot write {path}: its folder does not exist")
    check_replaceable(path, lambda found: FORMAT.encode() in read_start(found, 64), overwrite=None)


def write(path: Path, findings: list[dict[str, Any]]) -> None:
    report = {
        "machine": machine.description()
        | {
            "cores": host.usable_cores(),
            "wsl": advice.is_wsl(),
            "container": advice.is_container(),
            "cards": [card._asdict() for card in advice.cards()],
        },
        "package": {"version": machine.own_version(), "source": cache.source_digest()[:16]},
        "variables": {
            name: value if _PLAIN_VALUE.fullmatch(value) else "<set>"
            for name, value in sorted(os.environ.items())
            if name.startswith(_SETTINGS)
        },
        "checks": len(known_answers.CHECKS),
        "backends": findings,
    }
    anonymous = _without(_private_words(), report)
    with atomically(path) as file:
        file.write(json.dumps({"format": FORMAT, "version": 1, **anonymous}, indent=2).encode() + b"\n")


def _private_words() -> dict[str, str]:
    """Each with what takes its place, the longest first."""
    words = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with contextlib.suppress(KeyError, OSError, ImportError):  # the user has no name
        words[getpass.getuser()] = "<user>"
    with contextlib.suppress(RuntimeError):  # or no home
        home = Path.home()
        if home.name:
            spellings = (str(home), home.as_posix(), repr(str(home))[1:-1], str(home.resolve()))
            words = {home.name: "<user>"} | words | dict.fromkeys(spellings, "~")
    # Output is read in the locale's encoding, which on Windows garbles what a driver printed in UTF-8.
    encoding = locale.getpreferredencoding(False)
    words |= {os.fsencode(word).decode(encoding, "replace"): stand_in for word, stand_in in words.items()}
    return {word: words[word] for word in sorted(filter(None, words), key=len, reverse=True)}


def _without(words: dict[str, str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(words, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(words, item) for item in value]
    if isinstance(value, str):
        for word, replacement in words.items():
            start = r"(?<![^\W_])" if word[0].isalnum() else ""  # a short name may also be a part of some other word
            value = re.sub(rf"{start}{re.escape(word)}(?![^\W_])", replacement, value, flags=re.IGNORECASE)
    return value

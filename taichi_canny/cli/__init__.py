"""The `taichi-canny` command.

A conversion runs `discovery` (find the files), `jobs` (name their outputs), then `conversion` for each file,
spread over `workers` or a Ray `cluster`. Only `detection` calls the library.
"""

import sys
from importlib import import_module

_SUBCOMMANDS = ("doctor", "bench")


def main(argv: list[str] | None = None) -> int:
    """Run the command and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    # Imported late: every worker process loads this package, and needs none of these.
    if argv and argv[0] in _SUBCOMMANDS:
        return import_module(f"{__name__}.{argv[0]}").main(argv[1:])
    return import_module(f"{__name__}.convert.command").main(argv)

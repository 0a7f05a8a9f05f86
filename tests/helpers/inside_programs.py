"""For the programs that `programs.py` runs. It imports nothing that would blur what a program is about."""

import json
import os
import sys


def refuses(call, *words, error=RuntimeError):
    """Require that the call raises `error`, with all the words in its message."""
    try:
        call()
    except error as refusal:
        assert all(word in str(refusal) for word in words), refusal
    else:
        raise AssertionError(call)


def in_child(work):
    """Do the work in a forked child, require a clean exit, and return its result, which must be short JSON."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, json.dumps(work()).encode())
        sys.exit(0)  # an ordinary exit, with finalisers
    os.close(writer)
    assert os.waitpid(child, 0)[1] == 0
    with open(reader) as answer:
        return json.load(answer)

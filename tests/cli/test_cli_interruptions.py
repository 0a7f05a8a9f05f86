"""Kills, Ctrl-C, a dying worker and a full disk leave only whole files, and a rerun finishes the job."""

import errno
import multiprocessing
import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from command_line import call, photos, save, scene, start, tree, wait_until
from numpy.testing import assert_array_equal

from taichi_canny.cli.convert.channel import Channel
from taichi_canny.cli.files import outputs

FILES = 240


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    source = photos(root / "in", FILES, 240, 320)
    assert call(source, "-o", root / "out") == 0
    return source, tree(root / "out")


def running(source, output, finished):
    """The command, once it has written about that many files."""
    process = start(source, "-o", output, "--workers", 2)
    wait_until(lambda: len(list(output.glob("*/*.png"))) >= finished, process)
    return process


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kill", ["killpg", "kill"], ids=["all-processes", "parent-only"])
def test_a_killed_run_is_finished_by_a_rerun(unbroken, tmp_path, kill, seed):
    source, expected = unbroken
    process = running(source, tmp_path, random.Random(f"{kill}{seed}").randint(1, FILES // 2))
    getattr(os, kill)(process.pid, signal.SIGKILL)
    process.communicate(timeout=60)  # the workers share its stderr, so this ends only when they have all left

    left = {name: data for name, data in tree(tmp_path).items() if name.endswith(".png")}
    assert len(left) < FILES and left.items() <= expected.items()
    inodes = {name: (tmp_path / name).stat().st_ino for name in left}
    assert call(source, "-o", tmp_path) == 0
    assert tree(tmp_path) == expected
    assert inodes == {name: (tmp_path / name).stat().st_ino for name in left}


def test_a_rerun_clears_the_partial_file_of_a_kill(tmp_path):
    source = save(tmp_path / "a.jpg", scene())
    assert call(source, "-o", tmp_path / "out") == 0
    abandoned = outputs.atomically(tmp_path / "out" / "a.png")
    abandoned.__enter__().write(b"half")
    assert len(tree(tmp_path / "out")) == 2
    assert call(source, "-o", tmp_path / "out") == 0
    assert set(tree(tmp_path / "out")) == {"a.png"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "terminate"])
def test_an_interrupt_leaves_only_whole_files(unbroken, tmp_path, stop):
    source, expected = unbroken
    process = running(source, tmp_path, 10)
    os.killpg(process.pid, stop)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Interrupted" in errors and "Traceback" not in errors
    assert tree(tmp_path).items() < expected.items()


def test_a_worker_that_dies_costs_one_file(unbroken, tmp_path):
    source, expected = unbroken
    process = running(source, tmp_path, 10)
    workers_of(process)[0].kill()
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 1
    assert f"{FILES - 1} converted, 1 failed" in errors and "died" in errors
    assert tree(tmp_path).items() <= expected.items()


def test_a_full_disk_keeps_the_old_output_and_leaves_no_partial_one(tmp_path, monkeypatch, capsys):
    source = save(tmp_path / "a.jpg", scene())
    assert call(source, "-o", tmp_path / "out") == 0
    before = tree(tmp_path)
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")

    def open_on_a_full_disk(path, mode="r", *arguments, real=Path.open, **options):
        file = real(path, mode, *arguments, **options)
        if path.is_relative_to(tmp_path) and "r" not in mode:
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), file.fileno())
        return file

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    assert call(source, "-o", tmp_path / "out", "--low", 5) == 1
    assert os.strerror(errno.ENOSPC) in capsys.readouterr().err
    assert tree(tmp_path) == before


def test_arrays_too_large_for_shared_memory_go_by_pipe():
    near, far = multiprocessing.Pipe()
    mailbox = memoryview(bytearray(4096))
    arrays = [np.arange(size, dtype=np.uint16) for size in (7, 100_000, 9)]
    sender = threading.Thread(target=Channel(near, mailbox, mailbox[:0]).send, args=(arrays,))
    sender.start()
    received = Channel(far, mailbox[:0], mailbox).receive()
    sender.join()
    for sent, got in zip(arrays, received, strict=True):
        assert_array_equal(got, sent, strict=True)
    assert [np.shares_memory(array, mailbox) for array in received] == [True, False, True]

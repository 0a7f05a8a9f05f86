"""Kills, Ctrl-C, a dying worker and a full disk leave only whole files, and a rerun finishes the job."""

import errno
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from command_line import call, on_first_canny, start, wait_until
from films import clip
from sample_pictures import blobs, contents, photos, save, tree
from systems import OWN_TERMINAL, WINDOWS, kill_with_children, posix_only, press_ctrl_c

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files import outputs, png, video

FILES = 240
KILLS = {"all-processes": kill_with_children, "parent-only": subprocess.Popen.kill}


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
    children = psutil.Process(process.pid).children(recursive=True)  # on Windows the command is behind a launcher
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kill", KILLS)
def test_a_killed_run_is_finished_by_a_rerun(unbroken, tmp_path, kill, seed):
    source, expected = unbroken
    process = running(source, tmp_path, random.Random(f"{kill}{seed}").randint(1, FILES // 2))
    KILLS[kill](process)
    process.communicate(timeout=60)  # the workers share its stderr, so this ends only when they have all left

    left = {name: data for name, data in tree(tmp_path).items() if name.endswith(".png")}
    assert len(left) < FILES and left.items() <= expected.items()
    inodes = {name: (tmp_path / name).stat().st_ino for name in left}
    assert call(source, "-o", tmp_path) == 0
    assert tree(tmp_path) == expected
    assert inodes == {name: (tmp_path / name).stat().st_ino for name in left}


def test_a_rerun_clears_the_partial_files_of_a_kill_but_not_those_of_a_live_writer(tmp_path):
    source, output = save(tmp_path / "a.jpg", blobs()), tmp_path / "out"
    assert call(source, "-o", output) == 0
    for name in ("a.png", "a.pages/000007.png"):
        with outputs.atomically(output / name) as file:
            leftover = Path(file.name)
        (output / name).unlink()
        leftover.write_bytes(b"half")
    (output / ".notes.partial").write_bytes(b"someone else's")
    with outputs.atomically(output / "b.png") as file:
        file.write(b"whole")
        assert call(source, "-o", output) == 0
    assert set(tree(output)) == {"a.png", "b.png", ".notes.partial"}


def test_a_run_that_is_overtaken_by_another_still_ends_well(tmp_path, monkeypatch):
    source = clip(tmp_path / "a.mkv", [blobs(seed) for seed in range(40)])
    assert call(source, "-o", tmp_path / "alone", "--points", tmp_path / "alone") == 0
    arguments, statuses = (source, "-o", tmp_path / "out", "--points", tmp_path / "out"), []
    on_first_canny(monkeypatch, lambda: statuses.append(call(*arguments)))
    statuses.append(call(*arguments))
    assert statuses == [0, 0]
    assert tree(tmp_path / "out") == tree(tmp_path / "alone")


@pytest.mark.parametrize("seed, length, options", [(0, 300, []), (1, 100, ["--frames"])], ids=["videos", "frames"])
def test_three_runs_at_once_killed_at_random_end_in_the_tree_of_one(tmp_path, seed, length, options):
    source, output, chance = photos(tmp_path / "in", 150), tmp_path / "out", random.Random(seed)
    for index in range(3):  # each in the middle of a folder, and long enough for the runs to meet in it
        clip(source / f"set{index}" / "075-clip.mkv", [blobs(index + frame) for frame in range(length)])
    assert call(source, "-o", tmp_path / "alone", *options) == 0
    expected = tree(tmp_path / "alone")

    def visible():
        return [
            Path(folder, name) for folder, _, names in os.walk(output) for name in names if not name.startswith(".")
        ]

    for kills in (3, 1, 0):  # the two that survive the second round race to the end
        runs = [start(source, "-o", output, "--workers", 1, *options) for _ in range(3)]
        for process in (killed := chance.sample(runs, kills)):
            goal = len(visible()) + chance.randint(1, len(expected) // 6)
            while len(visible()) < goal and process.poll() is None:
                time.sleep(0.002)
            if process.poll() is None:
                chance.choice(list(KILLS.values()))(process)
        for process in runs:
            _, errors = process.communicate(timeout=120)
            assert process.returncode == 0 or (process in killed and "Traceback" not in errors), errors
            assert str(source) not in errors  # a run names each failure at once, so a killed one does too
        assert all(contents(path) == expected[path.relative_to(output).as_posix()] for path in visible())
    assert tree(output) == expected


# Runs the command, and signals its whole process group, as a terminal does, when it first calls the named function.
INTERRUPTING = """
import os, signal, sys, time
from taichi_canny.cli import main

function, number, manner = sys.argv[1:4]
del sys.argv[1:4]

class Finaliser:
    def __del__(self):
        send()

def send():
    if sys.platform == "win32":
        os.kill(0, signal.CTRL_C_EVENT)
        time.sleep(1)  # it arrives on another thread
    else:
        os.killpg(0, int(number))
    for _ in range(3):  # handlers run between instructions
        os.getpid()

def watch(frame, event, _):
    if event == "call" and f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" == function:
        sys.setprofile(None)
        Finaliser() if manner == "swallowed" else send()

sys.setprofile(watch)
sys.exit(main())
"""
STARTING_A_WORKER = "multiprocessing.spawn.get_preparation_data"
JUST_AFTER_A_WORKER_STARTED = "multiprocessing.connection.close"


@pytest.mark.parametrize(
    "arguments, function, stop, manner",
    [
        ("in -o out", "argparse.<module>", signal.SIGINT, "raised"),
        ("in -o out", "numpy.<module>", signal.SIGINT, "raised"),
        ("in -o out", "taichi_canny.control.<module>", signal.SIGTERM, "swallowed"),
        ("in -o out", "argparse.parse_intermixed_args", signal.SIGTERM, "raised"),
        ("in -o out", "argparse.parse_intermixed_args", signal.SIGINT, "swallowed"),
        ("in -o out", STARTING_A_WORKER, signal.SIGINT, "raised"),
        ("in -o out", JUST_AFTER_A_WORKER_STARTED, signal.SIGINT, "raised"),
        ("doctor --backend cpu", "rich.console.<module>", signal.SIGINT, "raised"),
        ("doctor --backend cpu", "argparse.parse_args", signal.SIGINT, "swallowed"),
        ("doctor --backend cpu", JUST_AFTER_A_WORKER_STARTED, signal.SIGINT, "raised"),
        ("bench --backend cpu", "argparse.parse_intermixed_args", signal.SIGINT, "raised"),
        ("bench --backend cpu", JUST_AFTER_A_WORKER_STARTED, signal.SIGTERM, "raised"),
    ],
)
def test_an_interrupt_at_the_start_stops_everything_quietly(tmp_path, arguments, function, stop, manner):
    photos(tmp_path / "in", 4)
    stop = signal.SIGINT if WINDOWS else stop  # where no program can catch the other
    (tmp_path / "temporary").mkdir()
    done = subprocess.run(  # the workers share its stderr, so this ends only when they have all left
        [sys.executable, "-c", INTERRUPTING, function, str(stop.value), manner, *arguments.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        capture_output=True,
        text=True,
        timeout=60,
        **OWN_TERMINAL,
    )
    assert (done.returncode, done.stderr) == (130, "Interrupted. Run the same command again to finish.\n")
    assert sorted(os.listdir(tmp_path)) == ["in", "temporary"] and not os.listdir(tmp_path / "temporary")


def terminate(process):
    os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.parametrize("stop", [press_ctrl_c, pytest.param(terminate, marks=posix_only("SIGTERM to catch"))])
def test_an_interrupt_leaves_only_whole_files(unbroken, tmp_path, stop):
    source, expected = unbroken
    process = running(source, tmp_path, 10)
    stop(process)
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


@pytest.mark.parametrize("options", [[], ["--frames"]], ids=["video", "frames"])
@pytest.mark.parametrize("frame", [0, 39], ids=["first", "last"])
def test_a_failure_on_the_writing_thread_fails_the_video(tmp_path, monkeypatch, capsys, options, frame):
    source, frames = clip(tmp_path / "a.mkv", [blobs(seed) for seed in range(40)]), itertools.count()

    def failing(real):
        def write(*arguments):
            if next(frames) == frame:
                raise FileError("the encoder gave up")
            return real(*arguments)

        return write

    monkeypatch.setattr(png, "encode", failing(png.encode))
    monkeypatch.setattr(video.VideoWriter, "write", failing(video.VideoWriter.write))
    assert call(source, "-o", tmp_path / "out", *options) == 1
    assert "the encoder gave up" in capsys.readouterr().err
    assert len(tree(tmp_path / "out")) == (frame if options else 0)


def test_a_full_disk_keeps_the_old_output_and_leaves_no_partial_one(tmp_path, monkeypatch, capsys):
    source = save(tmp_path / "a.jpg", blobs())
    assert call(source, "-o", tmp_path / "out") == 0
    before = tree(tmp_path)
    if WINDOWS or not os.path.exists("/dev/full"):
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

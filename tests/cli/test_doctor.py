"""`taichi-canny doctor` tells a working backend from a missing, wrong or crashing one."""

import os

import pytest
from command_line import call, run

import taichi_canny as tc
from taichi_canny.bench import known_answers


def with_broken_module(folder, name, source):
    """An environment in which importing `name` runs `source`."""
    (folder / f"{name}.py").write_text(source)
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def test_every_stage_is_exact_without_opencv_installed(tmp_path):
    backend, name = tc.device()
    done = run("doctor", "--backend", backend, env=with_broken_module(tmp_path, "cv2", "raise ImportError"))
    assert f"{backend}: exact on {name}: all {len(known_answers.CHECKS)} checks pass" in done.stdout
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def no_vulkan(monkeypatch):
    for variable in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(variable, os.devnull)
    monkeypatch.setattr(known_answers, "CHECKS", known_answers.CHECKS[:1])


def test_a_missing_backend_gets_a_remedy_and_fails_the_run_only_if_named(no_vulkan, capsys):
    assert call("doctor") == 0
    printed = capsys.readouterr().out
    assert "vulkan: not available" in printed and "libvulkan1" in printed
    assert "cpu: exact on" in printed
    assert call("doctor", "--backend", "vulkan") == 1


def wrong_then_crashing(check):
    return os._exit(7) if check == "crashes" else check == "passes"


def test_wrong_answers_and_crashes_are_named_and_later_checks_still_run(monkeypatch, capsys):
    monkeypatch.setattr(known_answers, "CHECKS", ("crashes", "passes", "differs"))
    monkeypatch.setattr(known_answers, "is_exact", wrong_then_crashing)
    assert call("doctor", "--backend", "cpu") == 1
    printed = capsys.readouterr().out
    assert "cpu: WRONG on" in printed and "2 of 3 checks fail" in printed
    assert "crashes: the process crashed (exit status 7)" in printed
    assert "differs: wrong answer" in printed


def test_a_missing_system_library_is_explained_once(tmp_path):
    source = "raise ImportError('libX11.so.6: cannot open shared object file: No such file or directory')"
    done = run("doctor", env=with_broken_module(tmp_path, "taichi", source))
    assert done.returncode == 1
    assert "Taichi does not load" in done.stdout and done.stdout.count("libx11-6") == 1
    assert "Traceback" not in done.stdout + done.stderr

"""`taichi-canny doctor` tells a working backend from a missing, wrong or crashing one."""

import getpass
import json
import os
import platform
from pathlib import Path

import pytest
from command_line import call, hide_vulkan, run, with_module

import taichi_canny as tc
from taichi_canny.bench import known_answers


def test_every_stage_is_exact_without_opencv_installed(tmp_path):
    backend, name = tc.device()
    done = run("doctor", "--backend", backend, env=with_module(tmp_path, "cv2", "raise ImportError"))
    assert f"{backend}: exact on {name}: all {len(known_answers.CHECKS)} checks pass" in done.stdout
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def no_vulkan(monkeypatch):
    hide_vulkan(monkeypatch)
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


def printing_then_failing(check):
    os.write(2, f"<{check}>".encode())
    if check.startswith("crash"):
        os._exit(7)
    raise RuntimeError


def test_the_report_has_each_thing_printed_once_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(known_answers, "CHECKS", ("first", "crash", "third", "fourth"))
    monkeypatch.setattr(known_answers, "is_exact", printing_then_failing)
    assert call("doctor", "--backend", "cpu", "--report", tmp_path / "report.json") == 1
    (finding,) = json.loads((tmp_path / "report.json").read_text())["backends"]
    assert finding["output"].endswith("<first><crash><third><fourth>") and finding["output"].count("<first>") == 1


def test_a_missing_system_library_is_explained_once(tmp_path):
    source = "raise ImportError('libX11.so.6: cannot open shared object file: No such file or directory')"
    done = run("doctor", env=with_module(tmp_path, "taichi", source))
    assert done.returncode == 1
    assert "Taichi does not load" in done.stdout and done.stdout.count("libx11-6") == 1
    assert "Traceback" not in done.stdout + done.stderr


def telling_names(check):
    private = f"{Path.home() / 'kernel.tic'} of {getpass.getuser()} on {platform.node()}"
    os.write(2, f"the driver read {private}\n".encode())
    raise RuntimeError(f"cannot open {private}")


def test_the_report_has_the_findings_and_nothing_private(tmp_path, monkeypatch):
    backend, name = tc.device()
    home, report = tmp_path / "josefine", tmp_path / "report.json"
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    for variable, value in {"HOME": home, "USERPROFILE": home, "LOGNAME": "jberg", "MESA_NOTES": "/srv/acme"}.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setattr(known_answers, "CHECKS", ("telling",))
    monkeypatch.setattr(known_answers, "is_exact", telling_names)
    assert call("doctor", "--backend", backend, "--report", report) == 1
    written = json.loads(report.read_text())
    (finding,), anonymous = written["backends"], f"~{os.sep}kernel.tic of <user> on <host>"
    assert (finding["device"], finding["faults"]) == (name, {"telling": f"cannot open {anonymous}"})
    assert f"the driver read {anonymous}" in finding["output"]
    assert backend == "cpu" or name in [gpu["name"] for gpu in finding["gpus"]]
    assert written["variables"]["MESA_NOTES"] == "<set>" and written["machine"]["taichi"] == "1.7.4"
    assert not any(word in report.read_text() for word in ("josefine", "jberg", "acme"))


def test_the_report_says_why_taichi_does_not_load_and_replaces_only_a_report(tmp_path):
    broken = with_module(tmp_path, "taichi", "raise ImportError('libX11.so.6')")
    report = tmp_path / "report.json"
    for _ in range(2):
        assert run("doctor", "--backend", "cpu", "--report", report, env=broken).returncode == 1
        assert "libx11-6" in json.loads(report.read_text())["backends"][0]["refusal"]
    for path, words in [
        ("taichi.py", "was not written by"),
        ("none/report.json", "does not exist"),
        (".", "is a folder"),
    ]:
        done = run("doctor", "--report", tmp_path / path)
        assert done.returncode == 2 and words in done.stderr
    assert "libX11" in (tmp_path / "taichi.py").read_text()

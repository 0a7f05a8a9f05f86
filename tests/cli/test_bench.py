"""`taichi-canny bench` writes a table, JSON and a chart, and compares reports."""

import json
import os
from xml.etree import ElementTree

import pytest
from command_line import call, hide_vulkan, run, with_module
from sample_pictures import blobs, save
from systems import WINDOWS

from taichi_canny.bench.report import OUR_NAME, Entry, Report, Result, Run, Spread


def words_in(chart):
    return [element.text for element in ElementTree.parse(chart).iter("{http://www.w3.org/2000/svg}text")]


def test_it_works_with_no_optional_package(tmp_path):
    # Hidden from `import` and from `find_spec` alike, in the command and in its workers.
    hidden = ("cv2", "skimage", "matplotlib", "kornia_rs")
    bare = with_module(tmp_path, "sitecustomize", f"import sys; sys.modules.update(dict.fromkeys({hidden}))")
    done = run("bench", "--backend", "cpu", "--size", "96x64", cwd=tmp_path, env=bare)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "pip install 'taichi-canny[bench]'" in done.stdout and "Without OpenCV" in done.stdout

    (cpu,) = Report.load(tmp_path / "bench.json").runs
    assert cpu.results[0].case == "canny-image-96x64-texture"
    assert all(result.ours.back_to_back and result.ours.differing is None for result in cpu.results)


def test_a_users_picture_is_raced_and_its_name_stays_text(tmp_path, monkeypatch, capsys):
    name = "[bold]$x^$ &画像.png" if WINDOWS else "[bold]$x^$ :smile: &画像.png"
    monkeypatch.chdir(tmp_path)
    save(tmp_path / name, blobs())
    assert call("bench", name, "--backend", "cpu", "-o", "mine.json") == 0

    case = f"canny-numpy-62x45-file:{name}-rgb"
    assert case in capsys.readouterr().out
    assert f"cpu, {Report.load(tmp_path / 'mine.json').runs[0].cores} cores: {case}" in words_in("mine.svg")
    written = json.loads((tmp_path / "mine.json").read_text("utf-8"))
    assert (written["format"], written["version"]) == ("taichi-canny-bench", 1)
    assert written["machine"]["processor"] and written["runs"][0]["copy_bytes_per_second"] > 0
    for result in written["runs"][0]["results"]:
        assert {name: entry["differing"] for name, entry in result["entries"].items()} == {OUR_NAME: 0, "OpenCV": 0}
        median, fastest, slowest = result["entries"][OUR_NAME]["back_to_back"]
        assert 0 < fastest <= median <= slowest


def saved_report(path, device, **times):
    results = [Result(case, {OUR_NAME: Entry(Spread(time, time, time))}) for case, time in times.items()]
    path.write_text(Report("2030-01-01", {}, [Run("vulkan", device, 8, results=results)]).to_json())
    return path


def test_compare_sets_machines_side_by_side(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    saved_report(tmp_path / "a.json", "Left\x1b[2J", shared=12.5, only=3000)
    saved_report(tmp_path / "b.json", "Right", shared=250)
    assert call("bench", "--compare", "a.json", "b.json", "--chart", "both.svg") == 0
    printed = capsys.readouterr().out
    rows = [line.split() for line in printed.splitlines()]
    assert ["shared", "12.5", "250"] in rows and ["only", "3,000", "-"] in rows
    assert "\x1b" not in printed
    assert "b.json: vulkan, Right" in words_in("both.svg")


@pytest.mark.parametrize(
    "contents, cause",
    [
        ("{", "is not JSON"),
        ("[]", "is not a report"),
        ('{"format": "taichi-canny-bench", "version": 2}', "has format version 2"),
        ('{"format": "taichi-canny-bench", "version": 1, "runs": [{}]}', "is a damaged report"),
    ],
)
def test_a_file_that_is_no_report_is_named(tmp_path, capsys, contents, cause):
    (tmp_path / "bad.json").write_text(contents)
    assert call("bench", "--compare", saved_report(tmp_path / "a.json", "GPU", case=1), tmp_path / "bad.json") == 1
    assert f"bad.json {cause}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        (["absent.png"], 1, "absent.png: No such file"),
        (["broken.png"], 1, "broken.png: is not a picture"),
        (["--compare", "absent.json"], 1, "absent.json"),
        (["--size", "8x8"], 2, "sides of at least 32"),
        (["--size", "large"], 2, "is not WxH"),
        (["-o", "broken.png"], 2, "must name a .json file"),
        (["-o", "nowhere/bench.json"], 2, "there is no folder nowhere"),
        (["broken.png", "--size", "64x64"], 2, "at its own size"),
        (["--compare", "a.json", "--backend", "cpu"], 2, "races nothing"),
    ],
)
def test_bad_arguments_are_refused_before_any_race(tmp_path, monkeypatch, capsys, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.png").write_bytes(b"no picture")
    assert call("bench", *arguments) == status
    assert cause in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["broken.png"]


def test_a_named_backend_that_is_missing_fails(tmp_path, monkeypatch, capsys):
    hide_vulkan(monkeypatch)
    assert call("bench", "--backend", "vulkan", "-o", tmp_path / "bench.json") == 1
    printed = capsys.readouterr()
    assert "No vulkan backend" in printed.out and "taichi-canny doctor" in printed.err

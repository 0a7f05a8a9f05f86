"""Only this program's own files are replaced unasked, and the summary counts them."""

import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import tifffile
from command_line import call, on_first_canny, run
from drawings import COLUMN_7
from films import clip
from sample_pictures import assert_holds, blobs, fill, save, tree
from systems import link, posix_only

FIRST_RELEASE = Path(__file__).with_name("first_release")
# Each way of writing a file, and that file.
WRITERS = {
    "in/step.png -o x.png": "x.png",
    "in/step.png -o x.tif": "x.tif",
    "in/clip.mkv -o x.mp4": "x.mp4",
    "in/step.png -o .": "step.png",
    "in/clip.mkv -o . --frames": "clip.frames/000001.png",
    "in/step.png -o e.png --points x.csv": "x.csv",
    "in/step.png -o e.png --contours x.svg": "x.svg",
    "in/step.png -o e.png --contours x.json": "x.json",
    "in/step.png -o e.png --report x.json": "x.json",
    "bench --compare bench.json --chart x.svg": "x.svg",
}
RACES = {"bench --backend cpu --size 32x32 -o x.json": "x.json", "bench --backend cpu --size 32x32 -o y.json": "y.svg"}


@pytest.fixture
def here(tmp_path, monkeypatch):
    pytest.importorskip("av")
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(shutil.copytree(FIRST_RELEASE, tmp_path, dirs_exist_ok=True))
    Path("clip.frames").mkdir()
    return tmp_path


@pytest.mark.parametrize("arguments, name", (WRITERS | RACES).items())
def test_someone_elses_file_is_left_alone(here, capsys, arguments, name):
    Path(name).write_text('{"version": 1, "mine": true}')
    before = tree(here)
    assert call(*arguments.split()) == 1
    assert f"{Path(name)} exists and was not written by taichi-canny" in capsys.readouterr().err
    assert tree(here) == before


@pytest.mark.parametrize("arguments, name", WRITERS.items())
def test_overwrite_replaces_it_and_is_not_needed_again(here, arguments, name):
    Path(name).write_text("mine")
    assert call(*arguments.split(), "--overwrite") == 0
    assert Path(name).read_bytes() != b"mine"
    assert call(*arguments.split()) == 0


@posix_only("pipes among its files")
@pytest.mark.parametrize("arguments, name", (WRITERS | RACES).items())
def test_a_pipe_is_neither_opened_nor_replaced(here, arguments, name):
    os.mkfifo(name)
    done = run(*arguments.split(), "--overwrite", timeout=30)
    assert done.returncode == 1 and "not a regular file" in done.stderr
    assert stat.S_ISFIFO(os.stat(name).st_mode)


def test_a_glob_after_the_output_option_destroys_no_photo(tmp_path):
    before = tree(fill(tmp_path, "a.png", "b.png"))
    assert call("-o", *sorted(tmp_path.glob("*.png"))) == 1
    assert tree(tmp_path) == before


def test_a_broken_link_is_someone_elses_but_an_empty_file_is_nobodys(here):
    link("link.png", "unmounted/photo.png")
    Path("empty.png").touch()
    assert call("in/step.png", "-o", "link.png") == 1 and os.path.islink("link.png")
    assert call("in/step.png", "-o", "empty.png") == 0
    assert_holds("empty.png", COLUMN_7)


def test_a_file_that_appears_during_the_run_is_left_alone(tmp_path, monkeypatch):
    source, target = clip(tmp_path / "a.mkv", [blobs()]), tmp_path / "b.mkv"
    on_first_canny(monkeypatch, lambda: target.write_text("mine"))
    assert call(source, "-o", target) == 1
    assert tree(tmp_path) == {"a.mkv": source.read_bytes(), "b.mkv": b"mine"}


@pytest.mark.parametrize("arguments", ["p.json -o out --report p.json", "bench p.json -o p.json"])
def test_no_report_replaces_an_input(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(fill(tmp_path, "p.json"))
    before = tree(tmp_path)
    assert call(*arguments.split(), "--overwrite") == 1
    assert "never overwritten" in capsys.readouterr().err
    assert tree(tmp_path) == before


def test_replaced_and_removed_outputs_are_counted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(fill(tmp_path, "s1/1.jpg", "s1/2.jpg", "s2/1.jpg", "s2/3.jpg"))
    tifffile.imwrite("s1/scan.tif", np.stack([blobs()] * 3), photometric="rgb")
    save(Path("s2/scan.tif"), blobs())
    for source, counts in (("s1", (0, 0)), ("s2", (1, 3)), ("s2", (0, 0))):
        assert call(source, "-o", "both", "--report", "report.json") == 0
        said, report = capsys.readouterr().err, json.loads(Path("report.json").read_text())
        assert "1 existing file replaced, 3 existing files removed" in said if any(counts) else "existing" not in said
        assert (report["outputs_replaced"], report["outputs_removed"]) == counts


def test_files_of_the_first_release_are_known_as_ours_and_redone(here, capsys):
    old = tree(here)
    assert call("in", "-o", "out", "--report", "report.json") == 0
    assert "2 converted, 2 existing files replaced" in capsys.readouterr().err
    assert call("in", "-o", "out") == 0
    assert "2 up to date" in capsys.readouterr().err
    assert call("in", "-o", "out", "--points", "out", "--resize", 8) == 0
    assert call("bench", "in/step.png", "--backend", "cpu") == 0
    unchanged = {name for name, _ in old.items() & tree(here).items()}
    assert unchanged == {"in/step.png", "in/clip.mkv", "README.md", ".gitattributes"}


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_video_trimmed_from_an_output_is_the_users(tmp_path, suffix):
    av = pytest.importorskip("av")
    source, mine = clip(tmp_path / "a.mkv", [blobs(), blobs(1)]), tmp_path / f"mine{suffix}"
    output = mine.with_stem("edges")
    assert call(source, "-o", output) == 0
    with av.open(str(output)) as whole, av.open(str(mine), "w") as trimmed:
        trimmed.metadata.update(whole.metadata)
        stream, packet = trimmed.add_stream_from_template(whole.streams.video[0]), next(whole.demux())
        packet.stream = stream
        trimmed.mux(packet)
    before = mine.read_bytes()
    assert [call(source, "-o", mine, "--low", low) for low in (100, 50)] == [1, 1]
    assert mine.read_bytes() == before


@pytest.mark.parametrize("order", [("scan.tif", "scan.jpg"), ("scan.jpg", "scan.tif")])
def test_an_input_removes_no_output_of_another_with_its_stem(tmp_path, order):
    tifffile.imwrite(fill(tmp_path, "scan.jpg") / "scan.tif", np.stack([blobs()] * 2), photometric="rgb")
    assert [call(tmp_path / name, "-o", tmp_path / "out") for name in order] == [0, 0]
    assert set(tree(tmp_path / "out")) == {"scan.png", "scan.pages/000001.png", "scan.pages/000002.png"}


def test_a_link_after_two_dots_is_still_a_link(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, "keep/photo.png", "work/a.png") / "work")
    before = tree(tmp_path / "keep")
    for name in ("in.png", "out.png"):
        link(tmp_path / name, tmp_path / "keep/photo.png")
    assert call("a.png", "-o", "../out.png", "--overwrite") == call("../in.png", "-o", "edges") == 0
    assert (tree(tmp_path / "keep"), set(tree(Path("edges")))) == (before, {"in.png"})

"""--contours holds OpenCV's contours of the edge map, and side files cost no second run of Canny."""

import json
import os
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import tifffile
from command_line import call, on_first_canny, run
from drawings import NOTHING, step
from films import clip
from sample_pictures import blobs, canny, fill, save, tree
from systems import posix_only

import taichi_canny as tc
from taichi_canny.bench import x86_opencv
from taichi_canny.cli.convert.detection import Detector
from taichi_canny.cli.convert.settings import Settings
from taichi_canny.cli.files.batch import Batch

SVG = "{http://www.w3.org/2000/svg}"


def expected_contours(edge_maps):
    listed = []
    for frame, edges in enumerate(edge_maps, 1):
        contours, hierarchy = cv2.findContours(edges, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
        first = len(listed)
        for number, contour in enumerate(contours):
            parent = hierarchy[0, number, 3]
            facts = {"area": cv2.contourArea(contour), "box": list(cv2.boundingRect(contour))}
            points = contour[:, 0].tolist()
            listed.append({"frame": frame, "parent": parent + first * (parent >= 0), **facts, "points": points})
    return listed


def drawn(group):
    """The points of each shape in an SVG group."""
    texts = (shape.get("points") or f"{shape.get('cx')},{shape.get('cy')}" for shape in group)
    return [[list(map(int, point.split(","))) for point in text.split()] for text in texts]


def test_json_has_the_contours_of_every_frame_of_a_video(tmp_path):
    frames = [blobs(seed) * np.uint8(seed % 5 != 0) for seed in range(19)]  # two batches, with blank frames
    assert call(clip(tmp_path / "a.mkv", frames), "-o", tmp_path / "b.mkv", "--contours", tmp_path / "c.json") == 0
    written = json.loads((tmp_path / "c.json").read_text())
    expected = expected_contours(cv2.Canny(frame, 100, 200) for frame in frames)
    assert any(contour["parent"] >= 0 and contour["frame"] > 16 for contour in expected)
    assert written.pop("contours") == expected
    assert written == {
        **{"format": "taichi-canny contours", "version": 1},
        **{"width": 62, "height": 45, "frames": 19, "other_sizes": {}},
    }


def test_an_svg_lies_over_the_resized_picture(tmp_path):
    pages = np.stack([blobs(0), blobs(1) * 0, blobs(2)])
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="rgb")
    assert call(tmp_path / "a.tif", "-o", tmp_path, "--resize", "40x30", "--contours", tmp_path / "c.svg") == 0
    svg = ElementTree.parse(tmp_path / "c.svg").getroot()
    assert [svg.get(name) for name in ("width", "height", "viewBox")] == ["40", "30", "-0.5 -0.5 40 30"]
    groups = svg.findall(f"{SVG}g")
    shown = [(group.get("id"), group.get("display")) for group in groups]
    assert shown == [("frame-1", None), ("frame-2", "none"), ("frame-3", "none")]
    for group, page in zip(groups, pages, strict=True):
        edges = cv2.Canny(x86_opencv.resize(page, (40, 30), interpolation=cv2.INTER_AREA), 100, 200)
        assert drawn(group) == [contour["points"] for contour in expected_contours([edges])]


def test_a_contour_of_one_point_is_a_dot(tmp_path):
    source = save(tmp_path / "a.png", step(0, 255)[:1])
    assert call(source, "-o", tmp_path / "b.png", "--contours", tmp_path / "c.svg") == 0
    (dot,) = ElementTree.parse(tmp_path / "c.svg").find(f"{SVG}g")
    assert (dot.tag, dot.get("cx"), dot.get("cy"), dot.get("fill")) == (f"{SVG}circle", "7", "0", "red")


@posix_only("such characters in a name")
def test_a_files_name_stays_text_in_an_svg(tmp_path):
    source = save(tmp_path / '<script>&"é]]>\x01.png', step(0, 255))
    assert call(source, "-o", tmp_path / "b.png", "--contours", tmp_path / "c.svg") == 0
    title = ElementTree.parse(tmp_path / "c.svg").find(f"{SVG}title")
    assert (title.text, len(title)) == ('<script>&"é]]>\\x01.png', 0)


def test_a_folder_gets_a_file_for_each_input(tmp_path):
    source, output = fill(tmp_path / "in", "a.png", "sub/b.png"), tmp_path / "out"
    with tifffile.TiffWriter(source / "scan.tif") as scan:
        scan.write(NOTHING)
        scan.write(blobs())
    assert call(source, "-o", output, "--contours", output, "--contours-format", "json", "--points", output) == 0
    assert call(source, "-o", output, "--contours", tmp_path / "drawings") == 0
    assert set(tree(tmp_path / "drawings")) == {"a.svg", "sub/b.svg", "scan.svg"}
    assert json.loads((output / "sub/b.json").read_text())["contours"] == expected_contours([canny(blobs(1))])
    scan = json.loads((output / "scan.json").read_text())
    assert (scan["width"], scan["height"], scan["other_sizes"]) == (16, 16, {"2": [62, 45]})
    assert len((output / "a.csv").read_text().splitlines()) == 1 + np.count_nonzero(canny(blobs()))


@pytest.mark.parametrize(
    "arguments",
    [
        "a.png -o out --points run.v2",
        "a.png -o out --points p.txt/",
        "a.png -o p.new --points p.new",
        ". -o out --points p.new",
    ],
)
def test_a_folder_of_side_files_may_have_a_dot_in_its_name(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(fill(tmp_path, "a.png"))
    assert call(*arguments.split()) == 0
    assert (tmp_path / arguments.split()[-1] / "a.csv").is_file()


def test_the_cuda_route_writes_the_same_side_files(tmp_path, cuda_driver):
    source, output = fill(tmp_path / "in", "a.png", "b.png"), tmp_path / "out"
    side_files = "--points", output, "--contours", output, "--contours-format", "json"
    done = run(source, "-o", output, *side_files, "--workers", 1, env=os.environ | cuda_driver)
    assert done.returncode == 0 and "(cuda)" in done.stderr, done.stderr
    assert json.loads((output / "b.json").read_text())["contours"] == expected_contours([canny(blobs(1))])
    assert len((output / "a.csv").read_text().splitlines()) == 1 + np.count_nonzero(canny(blobs()))


def test_an_interrupted_run_leaves_no_side_file(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    source = save(tmp_path / "a.png", blobs())
    on_first_canny(monkeypatch, interrupt)
    assert call(source, "-o", tmp_path / "b.png", "--contours", tmp_path / "c.svg") == 130
    assert set(tree(tmp_path)) == {"a.png"}


def test_no_side_file_replaces_an_input(tmp_path, capsys):
    before = tree(fill(tmp_path, "a.svg"))
    assert call(tmp_path / "a.svg", "-o", tmp_path / "b.png", "--contours", tmp_path, "--overwrite") == 1
    assert "never overwritten" in capsys.readouterr().err
    assert tree(tmp_path) == before


@pytest.mark.parametrize("findings", [{"points"}, {"contours"}, {"points", "contours"}])
@pytest.mark.parametrize("blur", [None, (3, 0)])
def test_canny_runs_once_and_only_the_picture_is_uploaded(findings, blur):
    with tc.profile() as receipt:
        detection = Detector(Settings(blur=blur), None, None, findings)(Batch(blobs()[None]))
    assert detection.findings.keys() == findings
    assert [stage.name.rpartition(".")[2] for stage in receipt.stages].count("classify") == 1
    assert receipt.uploaded_bytes <= blobs().nbytes

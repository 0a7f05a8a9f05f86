"""Where outputs go, what a rerun redoes, and what is never touched."""

import os
import shutil
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
from command_line import call
from films import clip
from sample_pictures import assert_holds, blobs, canny, decode, fill, save, tree
from systems import link, posix_only

from taichi_canny.cli.convert import discovery


def stamps(folder):
    """An output that is redone is a new file."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*.png")}


def redone(folder, *arguments):
    before = stamps(folder)
    assert call(*arguments, "-o", folder) == 0
    return {name for name, stamp in stamps(folder).items() if before.get(name) != stamp}


def test_inputs_that_share_a_stem_keep_their_suffix(tmp_path):
    outputs = {
        "alone.jpg": "alone.png",
        "a.jpg": "a.jpg.png",
        "a.png": "a.png.png",
        "a.jpg.webp": "a.jpg.webp.png",
        "B.jpg": "B.jpg.png",
        "b.bmp": "b.bmp.png",
        "sub/a.jpg": "sub/a.png",
        "c.jpg": "c.jpg.png",
        "c.png/inside.jpg": "c.png/inside.png",
    }
    assert call(fill(tmp_path / "in", *outputs), "-o", tmp_path / "out") == 0
    assert set(tree(tmp_path / "out")) == set(outputs.values())
    for seed, name in enumerate(outputs.values()):
        assert_holds(tmp_path / "out" / name, canny(blobs(seed)))


def test_several_inputs_are_mirrored_from_the_folder_that_holds_them_all(tmp_path):
    fill(tmp_path, "train/x.jpg", "val/x.jpg", "val/unnamed.jpg")
    assert call(tmp_path / "train", tmp_path / "val/x.jpg", tmp_path / "train/x.jpg", "-o", tmp_path / "out") == 0
    assert set(tree(tmp_path / "out")) == {"train/x.png", "val/x.png"}


def test_output_is_never_searched_even_through_a_link_or_a_glob(tmp_path):
    fill(tmp_path, "a.jpg")
    link(tmp_path / "shortcut", "edges")
    link(tmp_path / "loop", ".")
    for inputs in ([tmp_path], [tmp_path], [tmp_path / "a.jpg", tmp_path / "edges"]):
        assert call(*inputs, "-o", tmp_path / "edges") == 0
        assert set(tree(tmp_path / "edges")) == {"a.png"}


@pytest.mark.parametrize(
    "arguments",
    [
        "in/a.png -o in/a.png",
        "in/a.png -o in",
        "in/a.png -o alias/a.png",
        "in/in/a.jpg -o in/a.png --mask in/a.png",
        "link.png -o in/a.png",
    ],
)
def test_no_input_is_overwritten(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(fill(tmp_path, "in/a.png", "in/in/a.jpg"))
    for name, target in (("alias", "in"), ("link.png", "in/a.png")):
        if name in arguments:
            link(name, target)
    before = tree(tmp_path)
    assert call(*arguments.split(), "--overwrite") == 1
    assert "never overwritten" in capsys.readouterr().err
    assert tree(tmp_path) == before


@pytest.mark.parametrize("name", ["in/in/b.jpg", "in/in/new/b.jpg"])
def test_no_output_lands_in_an_input_folder(tmp_path, capsys, name):
    fill(tmp_path, "in/a.jpg", name)
    assert call(tmp_path / "in", "-o", tmp_path) == 1
    assert "b.jpg: its output would land in the input folder" in capsys.readouterr().err
    assert set(tree(tmp_path)) == {"in/a.jpg", name, "a.png"}


@pytest.mark.parametrize(
    "arguments",
    [
        "data data/val -o data/val --overwrite",
        "data -o data/val --overwrite",
        "data/train data/val -o data/val",
        "data/train alias -o data/val",
        "data/x.jpg data -o data",
    ],
)
def test_an_output_folder_that_holds_inputs_is_refused(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(fill(tmp_path, "data/x.jpg", "data/train/y.jpg", "data/val/x.png"))
    if "alias" in arguments:
        link("alias", "data/val")
    before = tree(tmp_path)
    assert call(*arguments.split()) == 1
    assert "OUTPUT is among the inputs" in capsys.readouterr().err
    assert tree(tmp_path) == before


def test_an_output_folder_among_the_inputs_may_hold_results_the_mask_and_other_files(tmp_path):
    clip(fill(tmp_path, "a.jpg") / "b.mkv", [blobs()])
    output = tmp_path / "edges"
    mask = save(output / "mask.png", np.full((45, 62), 255, np.uint8))
    for _ in range(2):
        assert call(tmp_path, "-o", output, "--mask", mask, "--points", output, "--report", output / "run.json") == 0
        assert set(tree(output)) == {"a.png", "a.csv", "b.mkv", "b.csv", "mask.png", "run.json"}


def test_someone_elses_file_is_replaced_only_on_request(tmp_path, capsys):
    fill(tmp_path, "a.jpg", "out/a.png")
    before = tree(tmp_path)
    assert call(tmp_path / "a.jpg", "-o", tmp_path / "out") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert tree(tmp_path) == before
    assert call(tmp_path / "a.jpg", "-o", tmp_path / "out", "--overwrite") == 0
    assert_holds(tmp_path / "out/a.png", canny(blobs(0)))


def test_a_rerun_does_only_what_is_missing_cut_short_or_changed(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    for seed, name in enumerate("abcde"):
        save(source / f"{name}.bmp", blobs(seed))
    assert len(redone(output, source)) == 5

    (output / "a.png").unlink()
    os.truncate(output / "b.png", (output / "b.png").stat().st_size - 20)
    # The same size and time as before: only the content tells.
    before = (source / "c.bmp").stat()
    os.utime(save(source / "c.bmp", blobs(9)), ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime(source / "d.bmp", (0, 0))
    assert redone(output, source) == {"a.png", "b.png", "c.png"}
    assert_holds(output / "c.png", canny(blobs(9)))

    assert redone(output, shutil.move(source, tmp_path / "moved")) == set()


@pytest.mark.parametrize("options", ["--low 99", "--high 201", "--l2", "--preview", "--channels 3", "--resize 45"])
def test_other_settings_redo_an_output(tmp_path, options):
    source = fill(tmp_path, "a.jpg") / "a.jpg"
    assert redone(tmp_path / "out", source) == {"a.png"}
    assert redone(tmp_path / "out", source, "--low", "100.0", "--workers", 3) == set()
    assert redone(tmp_path / "out", source, *options.split()) == {"a.png"}


def test_an_edited_mask_redoes_an_output(tmp_path):
    source = fill(tmp_path, "a.jpg") / "a.jpg"
    for inside in (0, 255):
        mask = save(tmp_path / "mask.png", np.full((45, 62), inside, np.uint8))
        assert redone(tmp_path / "out", source, "--mask", mask) == {"a.png"}
    assert_holds(tmp_path / "out/a.png", canny(blobs(0)))


def test_pages_that_an_input_has_lost_are_removed(tmp_path):
    for count in (3, 2, 1, 2):
        tifffile.imwrite(tmp_path / "scan.tif", np.stack([blobs()] * count), photometric="rgb")
        assert call(tmp_path / "scan.tif", "-o", tmp_path / "out") == 0
        numbered = {f"scan.pages/{page + 1:06}.png" for page in range(count)}
        assert set(tree(tmp_path / "out")) == (numbered if count > 1 else {"scan.png"})


def test_an_unreadable_folder_is_named_and_the_rest_finished(tmp_path, monkeypatch, capsys):
    # Permissions do not bind root, which runs the tests in a container.
    def scandir(folder, real=os.scandir):
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    fill(tmp_path, "in/locked/a.jpg", "in/z.jpg")
    monkeypatch.setattr(discovery.os, "scandir", scandir)
    assert call(tmp_path / "in", "-o", tmp_path / "out") == 1
    assert "locked: cannot be read: Permission denied" in capsys.readouterr().err
    assert os.listdir(tmp_path / "out") == ["z.png"]


def test_drives_that_number_every_file_0_are_searched_in_full(tmp_path, monkeypatch):
    def stat(path, real=Path.stat, **options):
        mode, _, *rest = real(path, **options)
        return os.stat_result((mode, 0, *rest))

    fill(tmp_path, "in/a.jpg", "in/sub/deeper/b.jpg")
    link(tmp_path / "in/sub/loop", "..")
    monkeypatch.setattr(Path, "stat", stat)
    for _ in range(2):
        assert call(tmp_path / "in", "-o", tmp_path / "in/edges") == 0
        assert set(tree(tmp_path / "in/edges")) == {"a.png", "sub/deeper/b.png"}


def test_each_drive_becomes_a_folder():
    sources = [PureWindowsPath(path) for path in ("C:/photos/a.jpg", "D:/photos/a.jpg", "//nas/share/a.jpg")]
    inputs = discovery.Inputs(discovery.common_folder(source.parent for source in sources))
    places = [Path(inputs.mirrored(source)).as_posix() for source in sources]
    assert places == ["C/photos/a.jpg", "D/photos/a.jpg", "nas/share/a.jpg"]


@posix_only("root named //")
def test_inputs_with_no_folder_in_common_are_mirrored_whole(tmp_path):
    # To pathlib, POSIX's second root is as another drive.
    fill(tmp_path, "a.jpg", "b.jpg")
    assert call(tmp_path / "a.jpg", f"/{tmp_path}/b.jpg", "-o", tmp_path / "out") == 0
    assert sorted(os.listdir(tmp_path / "out" / tmp_path.relative_to("/"))) == ["a.png", "b.png"]


def test_600_nested_folders(tmp_path):
    nest = "d/" * 600
    try:
        os.makedirs(tmp_path.joinpath(*["long" * 25] * 20))
    except OSError:
        pytest.skip("paths cannot be that long")
    fill(tmp_path / "in", nest + "a.jpg")
    assert call(tmp_path / "in", "-o", tmp_path / "out") == 0
    assert_holds(tmp_path / "out" / nest / "a.png", canny(blobs(0)))


@pytest.mark.parametrize("links", ["to-all-others", "twice-to-the-next"])
def test_folders_that_link_to_each_other_are_searched_under_their_own_names(tmp_path, links):
    names = "abcde"
    source = fill(tmp_path / "in", *(f"{name}/x.jpg" for name in names))
    for index, name in enumerate(names):
        targets = names.replace(name, "") if links == "to-all-others" else names[index + 1 : index + 2] * 2
        for number, target in enumerate(targets):
            link(source / name / f"link{number}", source / target)
    assert call(source, "-o", tmp_path / "out") == 0
    aliases = set() if links == "to-all-others" else {"d/link0/x.png", "d/link1/x.png"}  # e holds no links
    assert set(tree(tmp_path / "out")) == {f"{name}/x.png" for name in names} | aliases


def test_a_plain_folder_is_mirrored_under_each_link_to_it(tmp_path):
    fill(tmp_path, "pool/x.jpg", "in/v3/y.jpg")
    for name, target in (("train", "../pool"), ("val", "../pool"), ("latest", "v3")):
        link(tmp_path / "in" / name, target)
    assert call(tmp_path / "in", "-o", tmp_path / "out") == 0
    assert set(tree(tmp_path / "out")) == {"train/x.png", "val/x.png", "latest/y.png", "v3/y.png"}


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "IMG_1.jxl", "IMG_1.dng", "IMG_1.mp4", "IMG_1.MOV"])
def test_a_picture_is_known_by_its_content(tmp_path, name):
    source = save(tmp_path / "in" / name, blobs(), format="JPEG")
    assert call(source, "-o", tmp_path / "named.png") == call(source.parent, "-o", tmp_path / "out") == 0
    for output in ("named.png", "out/IMG_1.png"):
        assert_holds(tmp_path / output, canny(decode(source)))


def test_files_that_only_begin_like_pictures_are_not_taken_for_them(tmp_path, capsys):
    save(tmp_path / "in/raw.nef", blobs(), format="TIFF")
    clip(tmp_path / "in/camera.avi", [blobs(seed, 48, 64) for seed in range(9)], "mjpeg", "yuvj420p", "mjpeg")
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--frames") == 1
    assert "raw.nef: .nef pictures are not supported" in capsys.readouterr().err
    assert set(tree(tmp_path / "out")) == {f"camera.frames/{number:06}.png" for number in range(1, 10)}


def test_a_video_under_a_pictures_suffix_is_named_as_one(tmp_path, capsys):
    assert call(clip(tmp_path / "a.gif", [blobs()], container="matroska"), "-o", tmp_path / "out") == 1
    assert "a.gif: is a video" in capsys.readouterr().err


@posix_only("control characters in names")
def test_a_name_cannot_send_escapes_to_the_terminal(tmp_path, capsys):
    (tmp_path / "a\x1b[2J\n.jpg").touch()
    assert call(tmp_path, "-o", tmp_path / "out") == 1
    assert r"a\x1b[2J\n.jpg: is empty" in capsys.readouterr().err

"""An output's record describes the very bytes that its pixels came from, whenever the input is edited."""

import hashlib
import os
import random

import numpy as np
import pytest
import tifffile
from command_line import call, on_first_canny
from films import clip
from peak_memory import traced
from PIL import Image
from sample_pictures import assert_holds, blobs, canny, save, tree

from taichi_canny.cli.convert import snapshot

PAGES = [blobs(seed, 96, 128) for seed in range(60)]  # several batches


@pytest.fixture
def every_file_is_huge(monkeypatch):
    monkeypatch.setattr(snapshot, "_MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(snapshot, "_BLOCK_BYTES", 1000)


def write(path, pages):
    """Uncompressed, so that other pixels give a file of the same layout."""
    if path.suffix == ".avi":
        return clip(path, pages, "rawvideo", "bgr24")
    tifffile.imwrite(path, np.stack(pages), photometric="rgb")
    return path


def edit_in_place(path, content):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_huge", [False, True], ids=["small", "huge"])
@pytest.mark.parametrize("name, options", [("a.tif", []), ("a.avi", []), ("a.avi", ["--frames"])])
def test_an_input_that_is_edited_and_restored_keeps_no_wrong_output(
    tmp_path, monkeypatch, request, capsys, name, options, is_huge
):
    edited = write(tmp_path / name, PAGES[::-1]).read_bytes()
    source = write(tmp_path / name, PAGES)
    original = source.read_bytes()
    assert call(source, "-o", tmp_path / "unbroken", *options) == 0
    expected = tree(tmp_path / "unbroken")

    if is_huge:
        request.getfixturevalue("every_file_is_huge")
    on_first_canny(monkeypatch, lambda: edit_in_place(source, edited))
    assert call(source, "-o", tmp_path / "out", *options) == is_huge
    assert ("changed while it was being read" in capsys.readouterr().err) == is_huge
    assert tree(tmp_path / "out").items() <= expected.items()

    edit_in_place(source, original)
    assert call(source, "-o", tmp_path / "out", *options) == 0
    assert tree(tmp_path / "out") == expected


def test_a_mask_that_is_edited_and_restored_keeps_no_wrong_output(tmp_path, monkeypatch):
    def edit_then_list(folder, real=os.scandir):
        monkeypatch.undo()
        save(mask, white * 0)
        return real(folder)

    white = np.full((45, 62), 255, np.uint8)
    mask = save(tmp_path / "mask.png", white)
    arguments = save(tmp_path / "in/a.png", blobs()).parent, "-o", tmp_path / "out", "--mask", mask
    monkeypatch.setattr(os, "scandir", edit_then_list)
    assert call(*arguments) == 0
    assert_holds(tmp_path / "out/a.png", white * 0)
    save(mask, white)
    assert call(*arguments) == 0
    assert_holds(tmp_path / "out/a.png", canny(blobs()))


@pytest.mark.parametrize("mode, compression", [("RGB", "tiff_lzw"), ("1", "group4")])
def test_a_huge_file_can_be_read_by_libtiff(tmp_path, every_file_is_huge, mode, compression):
    picture = Image.fromarray(PAGES[0]).convert(mode)
    assert call(save(tmp_path / "a.tif", picture, compression=compression), "-o", tmp_path / "a.png") == 0
    assert_holds(tmp_path / "a.png", canny(np.asarray(picture.convert("RGB"))))


def test_a_huge_file_reads_like_any_other(tmp_path, every_file_is_huge):
    chance = random.Random(0)
    (tmp_path / "a").write_bytes(content := chance.randbytes(30_500))
    with snapshot.snapshot_of(tmp_path / "a") as source:
        assert source.sha256 == hashlib.sha256(content).hexdigest()
        for _ in range(200):
            start, size = chance.randrange(32_000), chance.randrange(20_000)
            source.file.seek(start - len(content), os.SEEK_END)
            assert source.file.read(size) == content[start : start + size]


def test_a_huge_file_is_not_held_in_memory(tmp_path):
    with (tmp_path / "a").open("wb") as file:
        size = file.truncate(100 << 20)

    def read_through():
        with snapshot.snapshot_of(tmp_path / "a") as source:
            return sum(map(len, iter(lambda: source.file.read(1 << 16), b"")))

    length, peak = traced(read_through)
    assert length == size
    assert peak < 16 << 20

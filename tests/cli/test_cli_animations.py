"""Each page of an animation is what a viewer shows, at the file's own depth."""

import errno
import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from command_line import call
from numpy.testing import assert_array_equal
from peak_memory import traced
from picture_files import chunk, encode, orientation, read, with_chunks
from PIL import Image
from sample_pictures import assert_holds, blobs, canny

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.pictures import PictureFile
from taichi_canny.ops.large import spill

SHALLOW = np.stack([blobs(seed, 45, 61) for seed in range(3)])
DEEP = SHALLOW.astype(np.uint16) << 8 | SHALLOW[::-1]
KEEP, CLEAR, RESTORE = range(3)
# The seven passes of an interlaced PNG: the first row and its step, then the same for columns.
ADAM7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]


def avif(frames, bits):
    return imagecodecs.avif_encode(np.ascontiguousarray(frames), level=100, bitspersample=bits, speed=10)


def frame(pixels, left=0, top=0, disposal=KEEP, blended=False):
    return np.array(pixels), left, top, disposal, blended


def apng(*frames, bits=16, still=None, interlaced=False):
    """Of gray with alpha. `still` is a picture for viewers that know no animation."""

    def packed(pixels):
        stored = np.asarray(pixels, f">u{bits // 8}")
        passes = [stored[top::down, left::across] for top, down, left, across in ADAM7] if interlaced else [stored]
        return zlib.compress(b"".join(b"\0" + row.tobytes() for rows in passes for row in rows if row.size))

    height, width, _ = np.shape(frames[0][0] if still is None else still)
    chunks = [chunk(b"IHDR", struct.pack(">IIBB2xB", width, height, bits, 4, interlaced))]
    chunks += [chunk(b"acTL", struct.pack(">II", len(frames), 0))]
    chunks += [] if still is None else [chunk(b"IDAT", packed(still))]
    serial = 0
    for pixels, *place_and_manner in frames:
        chunks += [chunk(b"fcTL", struct.pack(">5I4xBB", serial, *pixels.shape[1::-1], *place_and_manner))]
        if serial == 0 and still is None:
            chunks += [chunk(b"IDAT", packed(pixels))]
        else:
            chunks += [chunk(b"fdAT", struct.pack(">I", serial := serial + 1) + packed(pixels))]
        serial += 1
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + chunk(b"IEND", b"")


def solid(gray, width=3, alpha=65535):
    return [[[gray, alpha]] * width]


@pytest.mark.parametrize("frames", [DEEP, DEEP[..., 0]], ids=["colour", "gray"])
def test_a_16_bit_png_animation_keeps_its_bits(frames):
    contents = imagecodecs.apng_encode(np.ascontiguousarray(frames))
    assert_array_equal(read(contents), frames, strict=True)
    assert_array_equal(read(contents, (0, 40_000)), np.minimum(frames, 40_000))


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("frames", [DEEP, DEEP[..., 0]], ids=["colour", "gray"])
@pytest.mark.parametrize("held_bytes", [spill.HELD_BYTES, 0], ids=["in-memory", "in-a-file"])
def test_a_deep_avif_animation_keeps_its_bits(monkeypatch, frames, bits, held_bytes):
    monkeypatch.setattr(spill, "HELD_BYTES", held_bytes)
    frames = frames >> 16 - bits
    contents = avif(frames, bits)
    assert PictureFile(io.BytesIO(contents)).read(2, None).white == 2**bits - 1
    assert_array_equal(read(contents), frames, strict=True)
    assert_array_equal(read(contents, (0, 600)), np.minimum(frames, 600))


def test_a_long_deep_avif_animation_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(spill, "HELD_BYTES", 2**20)
    frames = np.full((200, 64, 64, 4), 1023, np.uint16)
    frames[..., :3] = np.arange(200)[:, None, None, None]
    picture = PictureFile(io.BytesIO(avif(frames, 10)))
    levels, peak = traced(lambda: [picture.read(page, None).pixels.max() for page in picture.pages])
    assert levels == list(range(200))
    assert peak < frames.nbytes / 4


def test_a_full_temporary_folder_is_not_blamed_on_the_avif(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "HELD_BYTES", 0)
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(FileError, match=r"^has no room for its 3 frames .*No space left on device\. Set TMPDIR"):
        read(avif(DEEP >> 6, 10))


@pytest.mark.parametrize(
    "name, white, write",
    [("in.png", 65535, imagecodecs.apng_encode), ("in.avif", 4095, lambda frames: avif(frames, 12))],
    ids=["png", "avif"],
)
def test_a_faint_animation_has_its_edges(tmp_path, name, white, write):
    (tmp_path / name).write_bytes(write(SHALLOW + np.uint16(2000)))
    thresholds = "--low", 100.5 * 255 / white, "--high", 200.5 * 255 / white
    assert call(tmp_path / name, "-o", tmp_path / "out", *thresholds) == 0
    for number, pixels in enumerate(SHALLOW, 1):
        assert_holds(tmp_path / "out" / "in.pages" / f"{number:06}.png", canny(pixels))


@pytest.mark.parametrize(
    "disposal, last",
    [(KEEP, [1001, 2002, 3003]), (CLEAR, [1001, 65535, 3003]), (RESTORE, [1001, 1001, 3003])],
    ids=["keep", "clear", "restore"],
)
def test_a_png_frame_is_disposed_of_as_it_asks(disposal, last):
    contents = apng(frame(solid(1001)), frame(solid(2002, 2), 1, 0, disposal), frame(solid(3003, 1), 2))
    assert_array_equal(read(contents), [[1001] * 3, [1001, 2002, 2002], last])


def test_restoring_goes_back_to_the_canvas_after_the_previous_disposal():
    frames = frame(solid(1001), disposal=CLEAR), frame(solid(2002, 1), disposal=RESTORE), frame(solid(3003, 1), 2)
    assert_array_equal(read(apng(*frames))[2], [65535, 65535, 3003])


@pytest.mark.parametrize("bits, scale", [(8, 1), (16, 257)])
@pytest.mark.parametrize("blended, shown", [(True, [50, 60, 100, 183]), (False, [255, 224, 100, 224])])
def test_a_png_frame_is_blended_or_replaces(bits, scale, blended, shown):
    # An alpha of 51 is a fifth. Last: 0.2 * 100 + 0.8 * (0.2 * 0 + 0.8 * 255) = 183.2
    back, front = [[50, 255], [50, 255], [50, 255], [0, 51]], [[100, 0], [100, 51], [100, 255], [100, 51]]
    frames = frame(np.multiply([back], scale)), frame(np.multiply([front], scale), blended=blended)
    assert_array_equal(np.rint(read(apng(*frames, bits=bits))[1] / scale), shown)


def test_a_still_outside_the_animation_is_a_page_and_no_background():
    contents = apng(frame(solid(2002, 1), 1), frame(solid(3003, 1), 2), still=solid(1001))
    assert_array_equal(read(contents), [[1001] * 3, [65535, 2002, 65535], [65535, 2002, 3003]])


def test_png_pages_can_be_read_in_any_order():
    picture = PictureFile(io.BytesIO(apng(frame(solid(1)), frame(solid(2, 1), 1), frame(solid(3, 1), 2))))
    pages = [picture.read(page, None) for page in (2, 2, 0, 2, 1)]
    assert [page.pixels.ravel().tolist() for page in pages] == [[1, 2, 3], [1, 2, 3], [1, 1, 1], [1, 2, 3], [1, 2, 1]]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_a_png_frame_is_read_like_the_same_still(mode):
    first = Image.fromarray(np.dstack([SHALLOW[0], SHALLOW[1, ..., 0]])).convert(mode)
    second = first.copy()
    second.paste(first.crop((0, 0, 20, 10)), (30, 20))  # Pillow stores only the rectangle that changed
    contents = encode(first, "PNG", save_all=True, append_images=[second])
    assert_array_equal(read(contents), [read(encode(still, "PNG")) for still in (first, second)])


def test_a_small_frame_of_an_interlaced_png_lies_in_its_place():
    first, patch = SHALLOW[0, ..., 0], SHALLOW[1, :12, :9, 0]
    second = first.copy()
    second[5:17, 7:16] = patch
    whole, small = (np.dstack([gray, np.full_like(gray, 255)]) for gray in (first, patch))
    assert_array_equal(read(apng(frame(whole), frame(small, 7, 5), bits=8, interlaced=True)), [first, second])


def test_a_png_animation_is_turned_upright():
    contents = with_chunks(imagecodecs.apng_encode(DEEP), chunk(b"eXIf", orientation(6).tobytes()[6:]))
    assert_array_equal(read(contents), np.rot90(DEEP, -1, (1, 2)))


def test_a_png_frame_outside_the_picture_is_refused():
    with pytest.raises(FileError, match="lies outside the picture"):
        read(apng(frame(solid(1)), frame(solid(2, 2), 2)))


def test_a_png_frame_that_lacks_rows_is_refused():
    one_row = apng(frame(solid(1) * 2), frame(solid(2)))
    start = one_row.rindex(b"fcTL") - 4
    two_rows = chunk(b"fcTL", struct.pack(">5I6x", 1, 3, 2, 0, 0))
    with pytest.raises(FileError, match="truncated"):
        read(one_row[:start] + two_rows + one_row[start + len(two_rows) :])

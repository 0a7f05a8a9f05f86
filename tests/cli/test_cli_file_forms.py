"""Pictures as people save them give cv2's edges of the picture as shown. One run of the command serves them all."""

import json
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from command_line import run
from drawings import COLUMN_7, NOTHING, step
from picture_files import bmp, chunk, encode, netpbm, orientation, over_white, psd, raw_png, tiff, with_chunks
from PIL import Image
from sample_pictures import assert_holds, blobs, canny, decode, save, save_with_opencv, tree
from systems import WINDOWS

RGB = blobs()
GRAY = RGB[..., 0].copy()
ALPHA = blobs(1)[..., 0].copy()
PALETTED = Image.fromarray(RGB).quantize(16)
INDICES = np.asarray(PALETTED)
COLOURS = np.array(PALETTED.getpalette(), np.uint8).reshape(-1, 3)[INDICES]
PAGES = [blobs(seed)[..., 0].copy() for seed in (2, 3, 4)]
UPRIGHT = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a),
}


def exact(pixels, shown, **options):
    def write(path):
        save(path, pixels, **options)
        return canny(shown)

    return write


def lossy(pixels, **options):
    return lambda path: canny(decode(save(path, pixels, **options), cv2.IMREAD_COLOR))


def known(pixels, edges, **options):
    def write(path):
        if isinstance(pixels, bytes):
            path.write_bytes(pixels)
        else:
            save(path, pixels, **options)
        return edges

    return write


def by_pillow(pixels, **options):
    """Where cv2 has no decoder, or rounds differently."""
    return lambda path: canny(np.asarray(Image.open(save(path, pixels, **options)).convert("RGB")))


def deep_colour(path):
    save_with_opencv(path, RGB[..., ::-1].astype(np.uint16) * 257)
    return canny(RGB)


def tiff_with_thumbnail(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(RGB)
        writer.write(RGB[::4, ::4], subfiletype=1)
    return canny(RGB)


def pages(first, *others, **options):
    def write(path):
        save(path, first, save_all=True, append_images=[Image.fromarray(page) for page in others], **options)
        return [canny(page) for page in (first, *others)]

    return write


WHITE = np.full((16, 16), 255, np.uint8)
STEP = step(0, 255)
RGB_STEP = np.dstack([STEP] * 3)
DEEP_STEP = np.dstack([step(0, 0x32FF, np.uint16)] * 3)  # only its low 8 bits lift it over the threshold
ROW_7 = COLUMN_7.T[:, :8]
FORMS = {
    "photo.jpg": lossy(RGB),
    "progressive.jpeg": lossy(RGB, progressive=True),
    "gray-photo.jpg": lossy(GRAY),
    "SHOUTED.JPG": lossy(RGB),
    "Mixed.PnG": exact(RGB, RGB),
    "lossy.webp": lossy(RGB),
    "lossless.webp": exact(RGB, RGB, lossless=True),
    "bitmap.bmp": exact(RGB, RGB),
    "netpbm.ppm": exact(RGB, RGB),
    "targa.tga": exact(RGB, RGB),
    "wavelet.jp2": exact(RGB, RGB),
    "cinema.j2c": exact(RGB, RGB),
    "photoshop.jpf": exact(RGB, RGB),
    "compressed.tiff": exact(RGB, RGB, compression="tiff_lzw"),
    "png-in-disguise.jpg": exact(RGB, RGB, format="PNG"),
    "no-suffix": lossy(RGB, format="JPEG"),
    "download.jpg_large": lossy(RGB, format="JPEG"),
    "größe/画像.png": known(step(0, 255), COLUMN_7),
    "deep/er/[red] 100% a.b.png": exact(RGB, RGB),
    "n" * 251 + ".png": exact(RGB, RGB),
    "one-pixel.png": known(WHITE[:1, :1], NOTHING[:1, :1]),
    **{f"width-{width}.png": exact(RGB[:, :width], RGB[:, :width]) for width in (8, 9, 10, 11)},
    # Rotation
    "sideways.jpg": known(step(0, 255)[:8], ROW_7, exif=orientation(6)),
    **{f"turned-{n}.jpg": lossy(RGB, exif=orientation(n)) for n in UPRIGHT},
    **{f"turned-png-{n}.png": exact(RGB, turn(RGB), exif=orientation(n)) for n, turn in UPRIGHT.items()},
    **{f"turned-tiff-{n}.tif": exact(GRAY, turn(GRAY), exif=orientation(n)) for n, turn in UPRIGHT.items()},
    "turned-webp.webp": exact(RGB, UPRIGHT[6](RGB), exif=orientation(6), lossless=True),
    "turned-16-bit.png": exact(GRAY.astype(np.uint16) * 257, UPRIGHT[8](GRAY), exif=orientation(8)),
    "broken-exif.png": exact(RGB, RGB, exif=b"Exif\0\0nonsense"),
    # Transparency
    "hidden.png": known(np.dstack([WHITE] * 3 + [step(0, 255)]), NOTHING),
    "rgba.png": exact(np.dstack([RGB, ALPHA]), over_white(RGB, ALPHA)),
    "gray-alpha.png": exact(np.dstack([GRAY, ALPHA]), over_white(GRAY, ALPHA)),
    "palette-alpha.png": exact(PALETTED, over_white(COLOURS, INDICES * 17), transparency=bytes(range(0, 256, 17))),
    "palette-key.gif": exact(PALETTED, over_white(COLOURS, (INDICES != 3) * 255), transparency=3),
    "gray-key.png": known(step(0, 255), NOTHING, transparency=0),
    "rgb-key.png": known(np.dstack([step(0, 255)] * 3), NOTHING, transparency=(0, 0, 0)),
    "16-bit-key.png": known(raw_png(16, 16, 16, 0, step(300, 65535, ">u2"), struct.pack(">H", 300)), NOTHING),
    "4-bit-key.png": known(raw_png(32, 16, 4, 0, step(0x11, 0xFF), b"\0\1"), np.zeros((16, 32), np.uint8)),
    "48-bit-key.png": known(
        raw_png(16, 16, 16, 2, step(0x1234, 65535, ">u2").repeat(3, axis=1), b"\x12\x34" * 3), NOTHING
    ),
    # Modes and depths
    "palette.png": exact(PALETTED, COLOURS),
    "one-bit.png": exact(GRAY > 127, (GRAY > 127) * np.uint8(255)),
    "fax.tif": exact(GRAY > 127, (GRAY > 127) * np.uint8(255), compression="group4"),
    "ink.tif": exact(Image.frombytes("CMYK", (62, 45), np.dstack([255 - RGB, 0 * GRAY]).tobytes()), RGB),
    "ink-photo.jpg": by_pillow(Image.fromarray(RGB).convert("CMYK")),
    "16-bit.png": known(step(12850, 51400, np.uint16), COLUMN_7),
    "16-bit-scene.png": exact(GRAY.astype(np.uint16) * 257, GRAY),
    "16-bit-big-endian.tif": exact((GRAY.astype(np.uint16) * 257).astype(">u2"), GRAY),
    "16-bit-netpbm.pgm": known(b"P5 16 16 65535\n" + step(12850, 51400, ">u2").tobytes(), COLUMN_7),
    # A step of 50 levels is exactly at the threshold: only the low bits tell these two apart.
    "16-bit-at-threshold.png": known(step(0, 50 * 257, np.uint16), NOTHING),
    "16-bit-just-over.png": known(step(0, 50 * 257 + 1, np.uint16), COLUMN_7),
    "16-bit-colour.png": deep_colour,
    "16-bit-step-netpbm.ppm": known(netpbm(DEEP_STEP, 65535), COLUMN_7),
    "16-bit-step-tiff.tif": known(tiff(DEEP_STEP), COLUMN_7),
    # Valid variants, and files that lack nothing of the picture
    "saved-selection.psd": known(psd([STEP, STEP, STEP, STEP.T]), COLUMN_7),
    "planes.tif": known(
        tiff(
            np.stack([STEP, WHITE]),
            photometric="minisblack",
            planarconfig="separate",
            extrasamples=[2],
            compression="lzw",
        ),
        COLUMN_7,
    ),
    "long-text.png": known(
        with_chunks(encode(STEP, "PNG"), chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(1_200_000)))), COLUMN_7
    ),
    "unterminated.jpg": known(encode(STEP, "JPEG")[:-2], COLUMN_7),
    "bit-fields.bmp": known(bmp(STEP * np.uint32(0x010101) << 8 | 255, 0xFF00, 0xFF0000, 0xFF000000, 0xFF), COLUMN_7),
    "webp-inside.tif": known(tiff(RGB_STEP, compression="webp"), COLUMN_7),
    # Pages
    "scan.tif": pages(PAGES[0], RGB[:30], PAGES[2]),
    "animation.gif": pages(*PAGES),
    "animated-png.png": pages(*PAGES),
    "animated-webp.webp": pages(*PAGES, lossless=True),
    "phone-with-depth-map.jpg": lossy(RGB, format="MPO", save_all=True, append_images=[Image.fromarray(ALPHA)]),
    "thumbnail-inside.tif": tiff_with_thumbnail,
}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    root = tmp_path_factory.mktemp("forms")
    (root / "in").mkdir()
    expected = {}
    for name, write in FORMS.items():
        edges = write(root / "in" / name)
        stem = name.rpartition(".")[0] or name
        if isinstance(edges, list):
            expected[name] = {f"{stem}.pages/{number:06}.png": page for number, page in enumerate(edges, 1)}
        else:
            expected[name] = {f"{stem}.png": edges}
    return root / "out", expected, run(root / "in", "-o", root / "out")


@pytest.mark.parametrize("name", FORMS, ids=lambda name: name[:40])
def test_form_gives_the_edges_of_the_picture_as_shown(converted, name):
    output, expected, _ = converted
    for path, edges in expected[name].items():
        assert_holds(output / path, edges)


def test_nothing_else_is_written_or_said(converted):
    output, expected, result = converted
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert set(tree(output)) == {path for paths in expected.values() for path in paths}
    assert "Warning" not in result.stderr


def test_bad_files_are_named_with_their_cause_and_the_rest_are_finished(tmp_path):
    folder = tmp_path / "in"
    jpeg = save(folder / "good.jpg", blobs(0, 200, 200)).read_bytes()
    png = save(folder / "zz-good.png", RGB).read_bytes()
    stack = save(tmp_path / "pages.tif", RGB, save_all=True, append_images=[Image.fromarray(RGB)] * 2).read_bytes()
    bad = {
        "empty.jpg": (b"", "is empty"),
        "cut.jpg": (jpeg[: len(jpeg) // 2], "truncated"),
        "cut-png.png": (png[: len(png) // 2], "truncated"),
        "cut-pages.tif": (stack[: len(stack) // 2], "truncated"),
        "flipped-bit.png": (png[:-40] + bytes([png[-40] ^ 1]) + png[-39:], "corrupt"),
        "[bold]web page.jpg" if WINDOWS else "[bold]web page :smile:.jpg": (b"<html>404</html>", "not a picture"),
        "giant.png": (raw_png(30_000, 20_000, 8, 0, []), "30000x20000 is over the limit of 500,000,000 pixels"),
        "colossal.png": (raw_png(900_000, 900_000, 8, 0, []), "over the limit of 500,000,000 pixels"),
        "floats.tif": (save(tmp_path / "f.tif", GRAY.astype(np.float32)).read_bytes(), "--value-range"),
        "doubles.tif": (tiff(GRAY.astype(np.float64)), "--value-range"),
        "satellite.tif": (tiff(np.dstack([GRAY] * 4), photometric="minisblack", planarconfig="contig"), "4 bands"),
        "renamed-by-a-phone.jpg": (b"\0\0\0\x18ftypheic", "HEIC pictures are not supported"),
        "iphone.HEIC": (b"\0\0\0\x18ftypheic", "not supported"),
    }
    for name, (contents, _) in bad.items():
        (folder / name).write_bytes(contents)
    causes = {name: cause for name, (_, cause) in bad.items()}
    if not WINDOWS:  # where not everyone may make links
        (folder / "dangling.png").symlink_to("nowhere")
        causes["dangling.png"] = "No such file"
    for name in ("notes.txt", "good.json", "._good.jpg"):
        (folder / name).write_text("not a picture")

    result = run(folder, "-o", tmp_path / "out", "--report", tmp_path / "report.json")

    assert result.returncode == 1
    lines = result.stderr.splitlines()
    for name, cause in causes.items():
        assert any(f"{name}: " in line and cause in line for line in lines), (name, result.stderr)
    assert f"2 converted, 3 skipped, {len(causes)} failed" in result.stderr
    assert set(tree(tmp_path / "out")) == {"good.png", "zz-good.png"}
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["version"], report["converted"], report["skipped"]) == (1, 2, 3)
    assert {failure["file"] for failure in report["failures"]} == {str(folder / name) for name in causes}

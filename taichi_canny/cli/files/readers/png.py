"""PNG. The decoder sees only the chunks that make pixels, so no metadata can stop it or fill memory."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from PIL.ImageFile import ImageFile

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.batch import check_size
from taichi_canny.cli.files.png import END, SIGNATURE
from taichi_canny.cli.files.readers import pillow
from taichi_canny.cli.files.readers.png_animation import Animation
from taichi_canny.cli.files.samples import Decoder, Samples, split_alpha
from taichi_canny.cli.files.truncation import CUT_SHORT

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT")
_ORIENTATION_TEXTS = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
_TEXT_LIMIT = 2**20  # EXIF and XMP state the orientation near their start


def pages(file: BinaryIO) -> list[Decoder]:
    essentials = io.BytesIO()
    essentials.write(file.read(len(SIGNATURE)))
    metadata: dict[str, Any] = {}
    for kind, length in _chunks(file):
        if kind in _PIXEL_CHUNKS:
            essentials.write(struct.pack(">I4s", length, kind))
            essentials.write(_checked_chunk(file, kind, length))
        elif kind == b"eXIf":
            metadata["exif"] = file.read(min(length, _TEXT_LIMIT))
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            _keep_orientation_text(metadata, kind, file.read(min(length, _TEXT_LIMIT)))
    essentials.write(END)

    image = pillow.open_image(essentials)
    if (page_count := getattr(image, "n_frames", 1)) > 1:
        essentials.seek(len(SIGNATURE))
        chunks = [(kind, essentials.read(length)) for kind, length in _chunks(essentials)]
        return Animation(chunks, pillow.orientation(metadata)).pages(page_count)
    if essentials.getbuffer()[24] == 16 and image.mode in ("RGB", "RGBA"):
        return [partial(_decode_deep_colour, essentials.getvalue(), pillow.orientation(metadata))]
    return [partial(_decode_still, image, metadata, essentials)]


def _decode_still(image: ImageFile, metadata: dict[str, Any], essentials: io.BytesIO) -> Samples:
    """Where valid data ends too soon, Pillow leaves zeros. libpng raises, so it is asked when that may be so."""
    samples = pillow.decode(image, 0, metadata)
    last_row = image.crop((0, image.height - 1, *image.size))
    if image.info.get("interlace") or not any(last_row.tobytes()):
        import imagecodecs

        try:
            imagecodecs.png_decode(essentials.getvalue())
        except imagecodecs.PngError as error:
            if "Not enough image data" in str(error):
                raise FileError("is truncated (it lacks some of its rows)") from error
    return samples


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each chunk's kind and length, with the file at its data. Whether pixels are missing is the decoder's to say."""
    while len(header := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        if kind == b"IEND" or not kind.isalpha():
            return
        end = file.tell() + length + 4
        yield kind, length
        file.seek(end)


def _checked_chunk(file: BinaryIO, kind: bytes, length: int) -> bytes:
    """The data and its checksum, which Pillow ignores: it would turn a damaged byte into wrong pixels."""
    chunk = file.read(length + 4)
    if len(chunk) < length + 4:
        raise FileError(CUT_SHORT)
    if zlib.crc32(memoryview(chunk)[:-4], zlib.crc32(kind)) != int.from_bytes(chunk[-4:], "big"):
        raise FileError(f"is corrupt (its {kind.decode()} chunk fails its checksum)")
    if kind == b"IHDR":
        check_size(*struct.unpack_from(">II", chunk))
    return chunk


def _keep_orientation_text(metadata: dict[str, Any], kind: bytes, data: bytes) -> None:
    keyword, _, text = data.partition(b"\0")
    if keyword not in _ORIENTATION_TEXTS or keyword.decode() in metadata:
        return
    with suppress(zlib.error):
        if kind == b"zTXt":
            text = zlib.decompressobj().decompress(text[1:], _TEXT_LIMIT)
        elif kind == b"iTXt":  # two flags, a language and a translated keyword come first
            is_compressed, text = text.startswith(b"\1"), text[2:].split(b"\0", 2)[-1]
            text = zlib.decompressobj().decompress(text, _TEXT_LIMIT) if is_compressed else text
    metadata[keyword.decode()] = text if keyword == b"exif" else text.decode("latin-1")


def _decode_deep_colour(contents: bytes, orientation: int) -> Samples:
    import imagecodecs  # Pillow would keep only the top 8 bits

    return split_alpha(imagecodecs.png_decode(contents), 65535, orientation)

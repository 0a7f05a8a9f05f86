"""Which of a JPEG 2000's channels are the picture, and which is its alpha."""

from typing import NamedTuple

from taichi_canny.cli.files.batch import needs_bands
from taichi_canny.cli.files.readers import unsupported
from taichi_canny.cli.files.readers.jpeg2000_boxes import (
    ALPHA,
    CMYK,
    COLOUR,
    GRAY,
    PREMULTIPLIED_ALPHA,
    SRGB,
    SYCC,
    Boxes,
)
from taichi_canny.cli.files.readers.jpeg2000_header import Header


class Channels(NamedTuple):
    colours: list[int]
    alpha: int | None = None
    space: str = "RGB"  # this and the next as in `Samples`
    matte: str | None = None


def declared_channels(boxes: Boxes, header: Header, count: int) -> Channels:
    places = {role.colour: role.channel for role in boxes.roles if role.kind == COLOUR}
    colours = [places.get(place + 1, place) for place in range(_colour_count(boxes.space, count))]
    if colours != sorted(colours) and (boxes.space == SYCC or header.is_subsampled):
        raise unsupported("JPEG 2000 pictures with YCC in another order")

    alphas = _alphas(boxes, header, len(colours), count)
    # As in a TIFF, one channel more is a saved selection or infrared. With several, no one band is the picture.
    names_its_colours = boxes.space in (SRGB, SYCC, CMYK) or len(places) > 1
    if count - len(colours) - len(alphas) > 1 and not names_its_colours:
        raise needs_bands(count)
    alpha, kind = next(iter(alphas.items()), (None, None))
    matte = "black" if kind == PREMULTIPLIED_ALPHA else None
    return Channels(colours, alpha, "CMYK" if len(colours) == 4 else "RGB", matte)


def _colour_count(space: int | None, count: int) -> int:
    if space == GRAY or count < 3:
        return 1
    return 4 if space == CMYK and count >= 4 else 3


def _alphas(boxes: Boxes, header: Header, colour_count: int, count: int) -> dict[int, int]:
    """The kind of each alpha channel, by its place.

    FFmpeg and older imagecodecs do not declare theirs, and a bare codestream cannot. Mapping programs do, so a channel
    that they leave undeclared is a band, often infrared.
    """
    is_a_map = boxes.is_georeferenced or (header.is_by_gdal and not boxes.is_bare)
    if not (boxes.roles or is_a_map) and (colour_count, count) in ((1, 2), (3, 4)):
        return {colour_count: ALPHA}
    return {role.channel: role.kind for role in boxes.roles if role.kind in (ALPHA, PREMULTIPLIED_ALPHA)}

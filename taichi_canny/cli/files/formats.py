"""Which files are pictures and which are videos. Suffixes are in lower case."""

import re

# Pillow's format names. The list is closed, because some of Pillow's other readers run outside programs.
PICTURE_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "GIF": ".gif",
    "BMP": ".bmp",
    "AVIF": ".avif",
    "JPEG2000": ".jp2 .j2k .j2c .jpx .jpf",
    "PPM": ".pbm .pgm .ppm .pnm .pfm",
    "PSD": ".psd",
    "QOI": ".qoi",
    "ICO": ".ico",
    "PCX": ".pcx",
    "TGA": ".tga",
}
TIFF_SUFFIXES = tuple(PICTURE_FORMATS["TIFF"].split())
PICTURE_OUTPUTS = (".png", *TIFF_SUFFIXES)
PICTURE_SUFFIXES = frozenset(" ".join(PICTURE_FORMATS.values()).split())

HEAD_BYTES = 132  # enough for every signature

# Patterns for the start of a file. The formats that are not here are left to Pillow to identify.
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"(II|MM)([*+]\0|\0[*+])",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",  # the sizes that its header can have
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1)",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PPM": rb"P[1-6f]\s",
    "PSD": rb"8BPS\0\x01",
    "TGA": rb".[\0\1][\x02\x0a]",  # true colour; the format has no signature, but no other starts like this
}

# Formats with a signature strong enough to trust when the suffix says nothing.
SELF_EVIDENT_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF")

# Pictures that cannot be read. They fail, since skipping them would hide a gap in the dataset.
UNSUPPORTED_SUFFIXES = frozenset(
    {".heic", ".heif", ".jxl", ".exr", ".hdr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)

# The same by content, with the variants of supported formats that have a signature of their own.
UNSUPPORTED_SIGNATURES = {
    "HEIC": rb"....ftyp(?!avi[fs])(....){0,8}he(i[cxms]|v[cxms])",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG-LS": rb"\xff\xd8\xff\xf7",
    "EXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "DICOM": rb"(?!II|MM).{128}DICM",  # a slide scanner's may be a TIFF as well
    "camera raw": rb"II\*\0....CR\x02|....ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW",
    "PSB": rb"8BPS\0\x02",
    "PAM": rb"P7\nWIDTH",
    "colour PFM": rb"PF\s+\d",
    "Apple's CgBI": rb"\x89PNG.{8}CgBI",
}

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".flv", ".3gp", ".ogv", ".y4m", ".mxf"}
)

# The videos that can be written: FFmpeg's name for the container, and a lossless codec that it takes.
VIDEO_OUTPUTS = {
    ".mkv": ("matroska", "ffv1"),
    ".mp4": ("mp4", "libx264rgb"),
    ".mov": ("mov", "libx264rgb"),
    ".webm": ("webm", "libvpx-vp9"),
}

# The suffixes of each kind of side file, by the name of its option. The first is the default.
SIDE_FILES = {"points": (".csv",), "contours": (".svg", ".json")}
SIDE_SUFFIXES = tuple(suffix for suffixes in SIDE_FILES.values() for suffix in suffixes)


def identify(head: bytes, signatures: dict[str, bytes]) -> str:
    """The name of the first signature that a file's head matches, or ""."""
    return next((name for name, pattern in signatures.items() if re.match(pattern, head, re.DOTALL)), "")

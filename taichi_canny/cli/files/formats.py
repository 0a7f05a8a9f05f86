"""Which files are pictures and which are videos. Suffixes are in lower case."""

# Pillow's format names. The list is closed, because some of Pillow's other readers run outside programs.
PICTURE_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "GIF": ".gif",
    "BMP": ".bmp",
    "AVIF": ".avif",
    "JPEG2000": ".jp2 .j2k .jpx",
    "PPM": ".pbm .pgm .ppm .pnm .pfm",
    "PSD": ".psd",
    "QOI": ".qoi",
    "ICO": ".ico",
    "PCX": ".pcx",
    "TGA": ".tga",
}
PICTURE_SUFFIXES = frozenset(" ".join(PICTURE_FORMATS.values()).split())

# Formats with a signature strong enough to trust when the suffix says nothing.
SELF_EVIDENT_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF")

# Pictures that cannot be read. They fail, since skipping them would hide a gap in the dataset.
UNSUPPORTED_SUFFIXES = frozenset(
    {".heic", ".heif", ".jxl", ".exr", ".hdr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)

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

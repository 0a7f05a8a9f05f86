"""Read and write video a frame at a time, through PyAV."""

from taichi_canny.cli.files.video.reader import VideoFile
from taichi_canny.cli.files.video.writer import VideoWriter, is_encoder, is_whole, read_record

__all__ = ["VideoFile", "VideoWriter", "is_encoder", "is_whole", "read_record"]

"""Video keeps its frames, times and orientation, and its edges lose nothing."""

import io
import os
from types import SimpleNamespace

import av
import numpy as np
import pytest
from command_line import call, start, wait_until
from films import FRAMES, NTSC, film, seen_by_opencv, watch
from numpy.testing import assert_allclose, assert_array_equal
from sample_pictures import assert_holds, canny, save, tree
from systems import kill_with_children, press_ctrl_c

from taichi_canny.cli.files.video import VideoFile

EDGES = np.stack([canny(frame) for frame in FRAMES])


def packet_spans(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux() if packet.size]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".MOV", ".webm"])
def test_every_container_is_lossless_and_keeps_count_and_rate(tmp_path, capsys, suffix):
    source, target = film(tmp_path / "in.mov"), tmp_path / f"out{suffix}"
    assert call(source, "-o", target) == 0
    pixels, times, rate = watch(target, "rgb24")
    assert_array_equal(pixels, np.stack([EDGES] * 3, axis=-1))
    assert_array_equal(seen_by_opencv(target), pixels)
    assert_allclose(times, np.arange(len(FRAMES)) / float(NTSC), atol=1e-3)
    assert rate == NTSC

    assert call(source, "-o", target) == 0
    assert "1 up to date" in capsys.readouterr().err
    assert call(source, "-o", target, "--preview") == 0
    assert_array_equal(watch(target, "rgb24")[0], np.concatenate([FRAMES, pixels], axis=2))


@pytest.mark.parametrize("name, codec", [("in.mp4", "libx264"), ("in.avi", "libx264"), ("in.ts", "mpeg2video")])
def test_compressed_video_gives_the_edges_of_its_decoded_frames(tmp_path, name, codec):
    source = film(tmp_path / name, [np.roll(FRAMES[0][:44], shift, 1) for shift in range(30)], codec, "yuv420p")
    assert call(source, "-o", tmp_path / "out.mkv") == 0
    pixels, times, _ = watch(tmp_path / "out.mkv")
    assert_array_equal(pixels, [canny(frame) for frame in seen_by_opencv(source)])
    assert_allclose(times, np.arange(30) / float(NTSC), atol=1e-3)


def test_a_live_recording_that_states_no_size_is_whole(tmp_path):
    assert call(film(tmp_path / "in.mkv", FRAMES, "ffv1", "bgr0", live="1"), "-o", tmp_path / "out.mkv") == 0
    assert_array_equal(watch(tmp_path / "out.mkv")[0], EDGES)


@pytest.mark.parametrize("name, codec", [("in.avi", "png"), ("in.mkv", "ffv1")])
def test_tags_need_not_be_utf_8(tmp_path, capsys, name, codec):
    source = film(tmp_path / name, FRAMES[:2], codec, "bgr0" if codec == "ffv1" else "rgb24", title="Cafe au lait")
    assert source.read_bytes().count(b"Cafe") == 2  # the file's title and the stream's
    source.write_bytes(source.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert call(source, "-o", tmp_path / "out.mkv") == 0
    assert_array_equal(watch(tmp_path / "out.mkv")[0], EDGES[:2])

    # Such a file is also opened for its record, if it stands where an output is due.
    source.replace(tmp_path / "out.mkv")
    assert call(film(tmp_path / "in" / "out.mov", FRAMES[:1]), "-o", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("name, codec", [("in.mp4", "libx264"), ("in.ts", "mpeg2video"), ("in.webm", "libvpx")])
def test_a_video_is_read_from_a_stream_without_a_name(tmp_path, name, codec):
    source = film(tmp_path / name, [frame[:44] for frame in FRAMES[:8]], codec, "yuv420p")
    memory = io.BytesIO(source.read_bytes())
    with VideoFile(SimpleNamespace(read=memory.read, seek=memory.seek, tell=memory.tell)) as video:
        assert_array_equal([video.read(frame, None).pixels[0] for frame in video.frames()], seen_by_opencv(source))


def test_a_variable_rate_is_kept(tmp_path):
    ticks = [0, 1, 2, 9, 10, 30]
    assert call(film(tmp_path / "in.mov", FRAMES[:6], ticks=ticks), "-o", tmp_path / "out.mp4") == 0
    assert_allclose(watch(tmp_path / "out.mp4")[1], np.array(ticks) / float(NTSC), atol=1e-3)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotated_video_plays_the_same_way_up(tmp_path, degrees):
    source = film(tmp_path / "in.mov", FRAMES[:3], "qtrle", turn=(degrees,))  # OpenCV for Windows cannot play PNG
    assert call(source, "-o", tmp_path / "out.mp4") == 0
    shown = np.rot90(FRAMES[:3], degrees // 90, axes=(1, 2))
    assert_array_equal(seen_by_opencv(source), shown)
    assert_array_equal(seen_by_opencv(tmp_path / "out.mp4")[..., 0], [canny(frame) for frame in shown])


def test_a_slanted_video_is_refused(tmp_path, capsys):
    assert call(film(tmp_path / "in.mov", FRAMES[:1], turn=(45,)), "-o", tmp_path / "out.mkv") == 1
    assert "rotated by 45 degrees" in capsys.readouterr().err


def test_a_mirrored_video_stays_mirrored(tmp_path):
    assert call(film(tmp_path / "in.mov", FRAMES[:1], turn=(0, True)), "-o", tmp_path / "out.mkv") == 0
    assert_array_equal(watch(tmp_path / "out.mkv")[0][0], canny(FRAMES[0][:, ::-1]))


def test_transparency_and_16_bit_gray_are_read_as_in_pictures(tmp_path):
    half_clear = np.dstack([FRAMES[0], np.tile((np.arange(62) < 30) * np.uint8(255), (45, 1))])
    film(tmp_path / "in" / "clear.mov", [half_clear], pixel_format="rgba")
    film(tmp_path / "in" / "deep.mkv", [FRAMES[0][..., 0].astype(np.uint16)], "ffv1", "gray16le")
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--value-range", 0, 255) == 0
    assert_array_equal(watch(tmp_path / "out/clear.mkv")[0][0], canny(np.where(half_clear[..., 3:], FRAMES[0], 255)))
    assert_array_equal(watch(tmp_path / "out/deep.mkv")[0][0], canny(FRAMES[0][..., 0]))


def test_frames_are_numbered_and_resumed(tmp_path):
    arguments = film(tmp_path / "clip.mov"), "-o", tmp_path / "out", "--frames"
    assert call(*arguments) == 0
    paths = sorted((tmp_path / "out" / "clip.frames").iterdir())
    kept = paths[0].stat().st_ino
    paths[20].unlink()
    assert call(*arguments) == 0
    assert paths[0].stat().st_ino == kept
    for path, edges in zip(paths, EDGES, strict=True):
        assert_holds(path, edges)


def test_a_named_codec_is_used(tmp_path, capsys):
    source = film(tmp_path / "in.mov", [frame[:44] for frame in FRAMES])
    assert call(source, "-o", tmp_path / "out.mp4", "--codec", "libx264") == 0
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.streams.video[0].codec_context.pix_fmt == "yuv420p"
    assert np.mean((watch(tmp_path / "out.mp4")[0] > 127) == [canny(frame[:44]) > 0 for frame in FRAMES]) > 0.99

    assert call(source, "-o", tmp_path / "out.mp4", "--codec", "abacus") == 2
    assert "not a video encoder" in capsys.readouterr().err
    assert call(source, "-o", tmp_path / "out.webm", "--codec", "libx264") == 1
    assert "libx264" in capsys.readouterr().err
    assert set(tree(tmp_path)) == {"in.mov", "out.mp4"}


def test_broken_videos_are_named_and_leave_nothing(tmp_path, capsys):
    folder = tmp_path / "in"
    broken = [
        film(folder / "no-index.mp4"),
        film(folder / "index-first.mp4", movflags="faststart"),
        film(folder / "matroska.mkv", codec="ffv1", pixel_format="bgr0"),
        film(folder / "riff.avi"),
    ]
    for path in broken:
        os.truncate(path, path.stat().st_size * 2 // 3)
    between_frames = film(folder / "between-frames.mov", movflags="faststart")
    os.truncate(between_frames, packet_spans(between_frames)[20][0])
    broken.append(between_frames)
    for name, index in (("early.mkv", 3), ("late.mkv", 30), ("last.mp4", -1)):
        damaged = film(folder / name, codec="libx264", pixel_format="yuv444p")
        position, size = packet_spans(damaged)[index]
        with damaged.open("r+b") as file:
            file.seek(position)
            file.write(bytes(size))
        broken.append(damaged)
    film(folder / "good 画像.mov")
    save(folder / "photo.png", FRAMES[0])
    assert call(folder, "-o", tmp_path / "out") == 1
    lines = capsys.readouterr().err.splitlines()
    for path in broken:
        assert any(path.name in line and ("truncated" in line or "corrupt" in line) for line in lines), lines
    assert set(tree(tmp_path / "out")) == {"good 画像.mkv", "photo.png"}


def test_a_video_stopped_part_way_is_absent_and_then_redone(tmp_path):
    source = film(tmp_path / "in.mov", FRAMES * 100)
    assert call(source, "-o", tmp_path / "unbroken") == 0
    output = tmp_path / "out"
    for stop, files_left in ((press_ctrl_c, 0), (kill_with_children, 1)):
        process = start(source, "-o", output)
        wait_until(lambda: any(path.stat().st_size for path in output.glob(".*")), process)
        stop(process)
        process.communicate(timeout=60)
        assert len(tree(output)) == files_left and not (output / "in.mkv").exists()
    assert call(source, "-o", output) == 0
    assert tree(output) == tree(tmp_path / "unbroken")

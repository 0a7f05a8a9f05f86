"""Pictures of any size pass through the workers' shared memory unharmed."""

import ctypes
import io
import multiprocessing
import os
import threading

import cv2
import numpy as np
import pytest
from command_line import call, run
from numpy.testing import assert_array_equal
from sample_pictures import assert_holds, blobs, canny, decode, save
from systems import WINDOWS

from taichi_canny.bench import x86_opencv
from taichi_canny.cli.convert.shared_memory import new_arena
from taichi_canny.cli.convert.shared_memory_pipe import MAILBOX_BYTES, SharedMemoryPipe
from taichi_canny.cli.files.pictures import PictureFile
from taichi_canny.ops import resize_lanczos


def test_a_gpu_reads_and_writes_a_mailbox_that_outgrows_its_page_lock(tmp_path, cuda_driver):
    sizes = [(300, 400), (1500, 1600), (45, 62), (301, 399)]  # the second needs more than the first lock covers
    sources = [save(tmp_path / "in" / f"{index}.jpg", blobs(index, *size)) for index, size in enumerate(sizes)]
    done = run(tmp_path / "in", "-o", tmp_path / "out", "--workers", 1, env=os.environ | cuda_driver)
    assert done.returncode == 0 and "(cuda)" in done.stderr, done.stderr
    for source in sources:
        assert_holds(tmp_path / "out" / f"{source.stem}.png", canny(decode(source)))


def test_workers_make_the_tables_that_enlarge_their_pictures(tmp_path, monkeypatch):
    sizes = [(41, 67), (67, 41), (53, 53), (5, 7), (150, 170), (101, 101)]
    sources = [save(tmp_path / "in" / f"{index}.png", blobs(index, *size)) for index, size in enumerate(sizes)]
    monkeypatch.setattr(resize_lanczos, "_entries", None)  # in this process only
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--resize", "101x101", "--low", 10, "--high", 20) == 0
    for source in sources:
        interpolation = cv2.INTER_AREA if source.stem == "4" else cv2.INTER_LANCZOS4
        resized = x86_opencv.resize(decode(source), (101, 101), interpolation=interpolation)
        assert_holds(tmp_path / "out" / source.name, canny(resized, 10, 20))


@pytest.mark.parametrize("sampling", ["444", "422", "420", "440", "411"])
@pytest.mark.parametrize("is_progressive", [0, 1])
def test_a_jpeg_decoded_into_a_mailbox_has_opencvs_pixels(rng, sampling, is_progressive):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    options += [cv2.IMWRITE_JPEG_PROGRESSIVE, is_progressive]
    pipe = SharedMemoryPipe(None, memoryview(bytearray(1024)), answers=False)  # too small for about half of them
    for height, width in rng.integers(1, 40, (30, 2)):
        stored = cv2.imencode(".jpg", rng.integers(0, 256, (height, width, 3), np.uint8), options)[1]
        batch = PictureFile(io.BytesIO(stored.tobytes()), pipe.room).read(0, None)
        assert_array_equal(batch.pixels[0], cv2.imdecode(stored, cv2.IMREAD_COLOR)[..., ::-1], strict=True)


def test_arrays_too_large_for_shared_memory_go_by_pipe():
    near, far = multiprocessing.Pipe()
    mailbox = memoryview(bytearray(8192))
    arrays = [np.arange(size, dtype=np.uint16) for size in (7, 100_000, 9)]
    sender = threading.Thread(target=SharedMemoryPipe(near, mailbox, answers=False).send, args=(arrays,))
    sender.start()
    received = SharedMemoryPipe(far, mailbox, answers=True).receive()
    sender.join()
    for sent, got in zip(arrays, received, strict=True):
        assert_array_equal(got, sent, strict=True)
    assert [np.shares_memory(array, mailbox) for array in received] == [True, False, True]


def committed_bytes(memory):
    """How much of its start Windows has set memory aside for."""
    region = (ctypes.c_size_t * 6)()  # a MEMORY_BASIC_INFORMATION
    ctypes.windll.kernel32.VirtualQuery(ctypes.byref(ctypes.c_char.from_buffer(memory)), region, ctypes.sizeof(region))
    size, state = region[3], region[4] % 2**32
    return size if state == 0x1000 else 0


@pytest.mark.skipif(not WINDOWS, reason="other systems commit a page when it is touched")
def test_a_mailbox_commits_only_what_it_has_carried():
    mailbox = memoryview(new_arena(MAILBOX_BYTES).buffer).cast("B")
    assert committed_bytes(mailbox) == 0
    near, far = multiprocessing.Pipe()
    SharedMemoryPipe(near, mailbox, answers=False).send(np.ones(1 << 20, np.uint8))
    assert SharedMemoryPipe(far, mailbox, answers=True).receive().all()
    assert committed_bytes(mailbox) == 1 << 20

"""Work on the caller's streams and in the caller's graphs, on a real GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from array_kinds import HIGH, LOW, SLOW, assert_same, make, opencv_edges, scene

import taichi_canny as tc
from taichi_canny.bench import x86_opencv

pytestmark = [pytest.mark.backend("cuda"), pytest.mark.usefixtures("real_gpu")]

PICTURE = scene(96, 160, 3)
EDGES = opencv_edges(PICTURE)


def keep_busy(cycles=SLOW):
    """Returns an event after slow work on the current stream."""
    torch.cuda._sleep(cycles)
    return torch.cuda.current_stream().record_event()


def chain(frame):
    smooth = tc.gaussian_blur(tc.resize(tc.to_gray(frame, "rgb"), (128, 64)), 3)
    return tc.pack_chw(tc.canny(smooth, 30, 90), scale=1 / 255)


def opencv_chain(picture):
    smooth = x86_opencv.GaussianBlur(x86_opencv.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (128, 64)), (3, 3), 0)
    return cv2.Canny(smooth, 30, 90)[None] * np.float32(1 / 255)


@pytest.mark.parametrize("kind", ["torch-gpu", "image", "numpy"])
def test_a_side_stream_finishes_while_the_default_one_is_busy(kind):
    side = torch.cuda.Stream(priority=-1)
    with torch.cuda.stream(side):
        frame = make(kind, PICTURE)
    for cycles in (1, SLOW):  # the first round loads kernels and fills pools, which may wait
        busy = keep_busy(cycles)
        with torch.cuda.stream(side):
            assert_same(chain(frame), opencv_chain(PICTURE))
    assert not busy.query()


@pytest.mark.parametrize("made_on, used_on", [(0, 1), (1, 0), (1, 2)])
def test_an_image_from_one_stream_is_ordered_on_another_and_so_is_its_reuse(made_on, used_on):
    streams = torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()
    for cycles in (1, SLOW // 4):
        picture = scene(96, 160, seed=cycles)
        with torch.cuda.stream(streams[made_on]):
            blank, source = tc.upload(picture * 0), tc.upload(picture)
            keep_busy(cycles)
            image = tc.dilate(source, 1)
        with torch.cuda.stream(streams[used_on]):
            early = tc.canny(image, LOW, HIGH)
            keep_busy(cycles)
            late = tc.canny(image, LOW, HIGH)
        del image
        with torch.cuda.stream(streams[made_on]):
            overwritten = [tc.dilate(blank, 1) for _ in range(4)]
        assert_same(early, opencv_edges(picture))
        assert_same(late, opencv_edges(picture))
        assert not overwritten[0].numpy().any()


def test_an_image_outlives_the_stream_that_made_it():
    cupy = pytest.importorskip("cupy")
    images = []
    for _ in range(80):  # more than have pools
        with cupy.cuda.Stream(non_blocking=True):
            images.append(tc.canny(PICTURE, LOW, HIGH, out=tc.upload(EDGES * 0)))
    assert_same(np.stack([image.numpy() for image in images]), np.stack([EDGES] * 80))


@pytest.mark.parametrize(
    "wait",
    [tc.synchronize, lambda: tc.canny(PICTURE, LOW, HIGH), lambda: tc.edge_points(make("image", PICTURE), LOW, HIGH)],
    ids=["synchronize", "a download", "a count"],
)
def test_a_wait_on_one_thread_holds_up_no_other(wait):
    side, frame = torch.cuda.Stream(), make("torch-gpu", PICTURE)
    for cycles in (1, SLOW):
        torch.cuda.synchronize()
        busy = keep_busy(cycles)
        waiter = threading.Thread(target=wait)
        waiter.start()
        waiter.join(0.2)
        with torch.cuda.stream(side):
            assert_same(tc.canny(frame, LOW, HIGH), EDGES)
        overtook = not busy.query()
        waiter.join()
    assert overtook


def test_eight_threads_on_eight_streams_are_exact_at_random_sizes_with_flat_memory(device):
    picture, streams = scene(300, 300), [torch.cuda.Stream() for _ in range(8)]
    whole = make("torch-gpu", picture)
    torch.cuda.synchronize()

    def work(seed):
        sizes = np.random.default_rng(seed).integers(1, 300, (625, 2)).tolist()
        with torch.cuda.stream(streams[seed % 8]):
            results = [tc.canny(whole[:height, :width], LOW, HIGH) for height, width in sizes]
            for edges, (height, width) in zip(results, sizes, strict=True):
                assert np.array_equal(edges.cpu(), cv2.Canny(picture[:height, :width], LOW, HIGH))

    held = []
    for first in (0, 8):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(first, first + 8)))
        held.append(sum(device.stream(stream.cuda_stream).pool.total_bytes for stream in streams))
    assert held[0] <= held[1] <= 1.2 * held[0]


def capture(kind, call):
    """The result of a captured call, and a function that replays it on the default stream."""
    if kind == "torch-gpu":
        # An earlier test may have started JAX, whose thread queries its streams. That would end a global capture.
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            return call(), graph.replay
    with pytest.importorskip("cupy").cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            result = call()
        finally:
            graph = stream.end_capture()
    return result, graph.launch


@pytest.mark.parametrize("kind", ["torch-gpu", "cupy"])
def test_a_graph_replays_on_new_pixels_whatever_happens_in_between(kind):
    frame = make(kind, PICTURE)
    chain(frame)
    result, replay = capture(kind, lambda: chain(frame))
    for seed in range(1, 4):
        gc.collect(), tc.empty_cache(), torch.cuda.empty_cache()
        others = [make(each, scene(96, 160, 3, seed=9)) for each in (kind, "image")]
        others += map(chain, list(others))
        other_result, other_replay = capture(kind, lambda others=others: chain(others[0]))
        frame[...] = make(kind, picture := scene(96, 160, 3, seed=seed))
        other_replay(), replay()
        assert_same(result, opencv_chain(picture))
        for each in (*others[2:], other_result):
            assert_same(each, opencv_chain(scene(96, 160, 3, seed=9)))


@pytest.mark.parametrize("kind", ["torch-gpu", "cupy"])
def test_lists_work_on_a_side_stream_and_in_a_graph(kind):
    def job(frame):
        regions = [frame[:50], frame[9:, 30:], frame[1:, :99]]
        return [*tc.canny(regions, LOW, HIGH), tc.resize(regions, (40, 30), "area")]

    def check(results, picture):
        regions = [picture[:50], picture[9:, 30:], picture[1:, :99]]
        batch = np.stack([x86_opencv.resize(region, (40, 30), interpolation=cv2.INTER_AREA) for region in regions])
        for result, expected in zip(results, [*map(opencv_edges, regions), batch], strict=True):
            assert_same(result, expected)

    with torch.cuda.stream(torch.cuda.Stream()) if kind == "torch-gpu" else pytest.importorskip("cupy").cuda.Stream():
        check(job(make(kind, PICTURE)), PICTURE)
    frame = make(kind, PICTURE)
    results, replay = capture(kind, lambda: job(frame))
    frame[...] = make(kind, picture := scene(96, 160, 3, seed=1))
    replay()
    check(results, picture)


@pytest.mark.parametrize("kind", ["torch-gpu", "cupy"])
def test_a_batch_on_lanes_is_ordered_on_a_busy_stream_and_in_a_graph(kind):
    pictures = [np.tile(scene(6, 216, 384, seed=seed), (1, 10, 10)) for seed in range(2)]
    expected = [make("torch-gpu", opencv_edges(picture, "BHW")) for picture in pictures]
    sources, frames = [make("torch-gpu", picture) for picture in pictures], make(kind, pictures[0] * 0)
    shared, side = torch.from_dlpack(frames), torch.cuda.Stream()
    for cycles, source, edges in zip((1, SLOW // 4), sources, expected, strict=True):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            busy = keep_busy(cycles)
            agrees = (tc.canny(shared.copy_(source), LOW, HIGH, layout="BHW") == edges).all()
            was_waiting = not busy.query()
            assert agrees
    assert was_waiting
    result, replay = capture(kind, lambda: tc.canny(frames, LOW, HIGH, layout="BHW"))
    for source, edges in zip(sources, expected, strict=True):
        shared.copy_(source)
        replay()
        assert torch.equal(torch.from_dlpack(result), edges)


def test_the_memory_of_a_graph_goes_with_it(device):
    frame = make("torch-gpu", PICTURE)
    chain(frame)
    result, replay = capture("torch-gpu", lambda: chain(frame))
    pool = list(device._streams._captures.values())[-1].pool
    tc.empty_cache()
    assert pool.total_bytes > 0
    replay()
    del result, replay
    for _ in range(1000):  # the driver tells of it on a thread of its own
        gc.collect(), tc.synchronize(), tc.empty_cache()
        if not pool.total_bytes:
            return
    raise AssertionError("it was never freed")


@pytest.mark.parametrize("kind", ["torch-gpu", "cupy"])
def test_what_cannot_be_captured_raises_and_the_capture_goes_on(kind):
    frame, image = make(kind, PICTURE), tc.upload(PICTURE)
    refused = [
        lambda: tc.canny(PICTURE, LOW, HIGH),
        lambda: tc.canny(image, LOW, HIGH),
        lambda: tc.canny(frame[None], [LOW], HIGH, layout="BHWC"),
        lambda: tc.canny(frame, LOW, HIGH, out=EDGES.copy()),
        lambda: tc.edge_points(frame, LOW, HIGH),
        lambda: tc.upload(frame),
        image.numpy,
    ]

    def attempt():
        for call in refused:
            with pytest.raises(RuntimeError, match="outside the captured region"):
                call()
        return tc.canny(frame, LOW, HIGH)

    tc.canny(frame, LOW, HIGH)
    result, replay = capture(kind, attempt)
    replay()
    assert_same(result, EDGES)

"""A Dask array gives a lazy array with the same chunks, and with the whole image's bytes."""

import pickle

import numpy as np
import pytest
from array_kinds import make
from large_images import HIGH, LOW, SPIRALS, Sliced, spiral_case, weak_spiral
from numpy.testing import assert_array_equal
from programs import run_program
from systems import WINE

import taichi_canny as tc
from taichi_canny.ops.large import division

da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.backend("cpu", "cuda")  # the device's share is that of the bands, which run on every backend

CHUNKS = {
    "one chunk": -1,
    "one row": (1, -1),
    "one column": (-1, 1),
    "ragged": (17, 23),
    "uneven, some empty": ((1, 30, 0, 2, 19), (0, 30, 1, 1, 22)),
}


def assert_lazily_equal(result, edges, chunks, case=""):
    assert isinstance(result, da.Array) and (result.chunks, result.dtype) == (chunks, edges.dtype)
    assert_array_equal(result.compute(), edges, case, strict=True)


@pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
def test_a_weak_spiral_crosses_every_chunk(chunks):
    for name in SPIRALS:
        image, options, edges = spiral_case(name)
        lazy = da.from_array(image, chunks)
        assert_lazily_equal(tc.canny(lazy, LOW, HIGH, **options), edges, lazy.chunks, name)


def test_a_threshold_may_be_a_number_that_dask_has_yet_to_compute():
    image, options, edges = spiral_case(next(iter(SPIRALS)))
    lazy, low = da.from_array(image, 30), da.full(4, LOW).mean()
    assert_lazily_equal(tc.canny(lazy, low, HIGH, **options), edges, lazy.chunks)
    assert_array_equal(tc.canny(image, low, HIGH, **options), edges)
    with pytest.raises(TypeError, match=r"low cannot be used: it is a dask.Array.* np.asarray"):
        tc.edge_points(image, low, HIGH)


def test_chunks_of_one_pixel(rng):
    image = rng.integers(0, 256, (9, 13), np.uint8)
    edges, lazy = tc.canny(image, 100, 800), da.from_array(image, 1)
    assert np.count_nonzero(tc.canny(image, 800, 800)) < np.count_nonzero(edges)
    assert_lazily_equal(tc.canny(lazy, 100, 800), edges, lazy.chunks)


def test_chunks_too_large_for_the_device_are_cut(monkeypatch):
    monkeypatch.setattr(division, "PIECE_BYTES", 1000)
    image, options, edges = spiral_case("mask")
    lazy = da.from_array(image, (40, -1))
    assert_lazily_equal(tc.canny(lazy, LOW, HIGH, **options), edges, lazy.chunks)


@pytest.mark.parametrize("kind", ["image", "torch"])
def test_a_mask_of_another_kind(kind):
    if kind == "torch":
        pytest.importorskip("torch")  # the checks of other versions run without it
    image, options, edges = spiral_case("mask")
    lazy = da.from_array(image, 30)
    assert_lazily_equal(tc.canny(lazy, LOW, HIGH, mask=make(kind, options["mask"])), edges, lazy.chunks)


def test_a_batch_with_split_channels_and_a_mask_chunked_otherwise(rng):
    image, mask = rng.integers(0, 256, (3, 3, 30, 41), np.uint8), rng.random((3, 30, 41)) < 0.9
    thresholds, options = (rng.uniform(2000, 4000, 3), 12_000), {"layout": "BCHW", "aperture": 5, "channels": 2}
    edges = tc.canny(image, *thresholds, mask=mask, **options)
    result = tc.canny(da.from_array(image, (2, 1, 16, 25)), *thresholds, mask=da.from_array(mask, (1, 7, 9)), **options)
    assert_lazily_equal(result, edges, ((2, 1), (2,), (16, 14), (25, 16)))
    empty = tc.canny(da.zeros((0, 3, 30, 41), dtype=np.uint8), 1, 2, **options)
    assert empty.compute().shape == (0, 2, 30, 41)


def test_nothing_is_read_until_it_is_computed_and_names_follow_the_arguments():
    image, mask = weak_spiral()
    source = Sliced(image)
    source.ndim = 2
    lazy = da.from_array(source, 30, name="spiral", meta=image[:0, :0])
    calls = [(LOW, {}), (LOW, {}), (LOW + 1, {}), (LOW, {"l2": True}), (LOW, {"mask": mask}), (LOW, {"mask": ~mask})]
    names = [tc.canny(lazy, low, HIGH, **options).name for low, options in calls]
    assert source.reads == [] and names[0] == names[1] and len(set(names)) == len(calls) - 1


def test_no_task_changes_its_arguments_and_each_gives_the_same_again():
    from dask.callbacks import Callback

    image, options, _ = spiral_case("mask")
    result, runs = tc.canny(da.from_array(image, 20), LOW, HIGH, **options), [[], []]
    for kept in runs:
        with Callback(posttask=lambda key, value, *_, kept=kept: kept.append((str(key), pickle.dumps(value), value))):
            result.compute(scheduler="synchronous", optimize_graph=False)
        assert all(pickle.dumps(value) == at_first for _, at_first, value in kept)
    first, second = ({key: pickled for key, pickled, _ in kept if "canny" in key} for kept in runs)
    assert first == second and len(first) > 100


def test_masked_chunks_can_travel_between_workers():
    """One that a worker cannot receive would hang the cluster."""
    protocol = pytest.importorskip("distributed.protocol")
    from dask.callbacks import Callback

    image, options, edges = spiral_case("missing, with sigma")
    lazy, values = da.ma.masked_array(da.from_array(image.data, 20), image.mask), []
    with Callback(posttask=lambda key, value, *_: values.append(value)):
        assert_array_equal(tc.canny(lazy, LOW, HIGH, **options).compute(scheduler="synchronous"), edges)
    assert any(map(np.ma.isMaskedArray, values))
    for value in filter(np.ma.isMaskedArray, values):
        assert_array_equal(protocol.deserialize(*protocol.serialize(value)).mask, value.mask)


def test_bad_input_is_refused_at_once():
    lazy = da.zeros((20, 20), dtype=np.uint8, chunks=10)
    with pytest.raises(ValueError, match="aperture is 4"):
        tc.canny(lazy, 1, 2, aperture=4)
    with pytest.raises(TypeError, match=r"result.store\(out\)"):
        tc.canny(lazy, 1, 2, out=np.zeros((20, 20), np.uint8))
    with pytest.raises(TypeError, match="a Dask array cannot be filled"):
        tc.canny(lazy.compute(), 1, 2, out=lazy)
    with pytest.raises(ValueError, match=r"image.compute_chunk_sizes\(\)"):
        tc.canny(lazy[lazy[:, 0] == 0], 1, 2)
    with pytest.raises(TypeError, match=r"it is a dask.Array.*map_overlap"):
        tc.gaussian_blur(lazy, 3)


def test_on_the_scheduler_of_processes(tmp_path):
    source = """
    import dask.array as da
    from large_images import HIGH, LOW, spiral_case

    if __name__ == "__main__":
        image, options, edges = spiral_case("mask")
        result = tc.canny(da.from_array(image, 40), LOW, HIGH, **options)
        assert np.array_equal(result.compute(scheduler="processes", num_workers=1), edges)
    """
    run_program(tmp_path, source)


@pytest.mark.skipif(WINE, reason="Dask waits forever for Windows' coarse clock, which Wine does not imitate")
def test_on_a_cluster_that_loses_a_worker_between_the_sweeps(tmp_path):
    pytest.importorskip("distributed")
    source = """
    import time
    import dask, dask.array as da, distributed, psutil
    from large_images import HIGH, LOW, spiral_case

    def once_released(chunk):
        while not os.path.exists(os.environ["RELEASE"]):
            time.sleep(0.02)
        return chunk

    def last_row_held_back(image):
        lazy = da.from_array(np.asarray(image), (12, 25))
        lazy = da.ma.masked_array(lazy, image.mask) if np.ma.is_masked(image) else lazy
        return da.concatenate([lazy.blocks[:-1], lazy.blocks[-1:].map_blocks(once_released, meta=lazy._meta)])

    def surveys_by_worker(dask_scheduler):
        workers = dask_scheduler.workers.items()
        return {name: sum("canny_getitem" in str(task.key) for task in each.has_what) for name, each in workers}

    if __name__ == "__main__":
        # Large enough that both workers get surveys to hold.
        cases = [spiral_case(name, 13) for name in ("whole", "cut", "mask, with sigma", "missing")]
        results = [tc.canny(last_row_held_back(image), LOW, HIGH, **options) for image, options, _ in cases]
        dask.config.set({"distributed.scheduler.worker-saturation": "inf", "temporary-directory": os.environ["FOLDER"]})
        local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
        local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health page, by default on port 8787
        cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=32, processes=True, **local)
        with cluster, distributed.Client(cluster) as client:
            futures, deadline = client.compute(results), time.monotonic() + 200
            while min((held := client.run_on_scheduler(surveys_by_worker)).values()) < 5:
                assert time.monotonic() < deadline and not any(future.done() for future in futures)
                time.sleep(0.05)
            assert len(held) == 2 and all("127.0.0.1" in address for address in held)
            psutil.Process(client.run(os.getpid)[min(held)]).kill()
            open(os.environ["RELEASE"], "w").close()
            for future, (_, _, edges) in zip(futures, cases):
                assert np.array_equal(future.result(), edges)
    """
    run_program(tmp_path, source, RELEASE=tmp_path / "release", FOLDER=tmp_path)

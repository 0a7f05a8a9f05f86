"""`ti.ndarray` and `ti.field` in and as `out`, so that a program's own kernel can replace any stage."""

import gc
import weakref

import cv2
import models
import numpy as np
import pytest
from array_kinds import HIGH, LOW, as_floats, assert_same, opencv_edges, scene, scene_in

import taichi_canny as tc
from taichi_canny.runtime.compiler import startup

PICTURE = scene(21, 35)
EDGES = opencv_edges(PICTURE)


@pytest.fixture
def ti(device):
    tc.init()
    return startup.import_taichi()


def filled(container, values):
    container.from_numpy(values)
    return container


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "float32"])
@pytest.mark.parametrize("family", ["ndarray", "field"])
def test_a_container_is_read_and_filled_on_the_device(family, dtype, ti):
    source, target = (getattr(ti, family)(getattr(ti, dtype), PICTURE.shape) for _ in range(2))
    filled(source, PICTURE.astype(dtype))
    with tc.profile() as receipt:
        edges = tc.canny(source, LOW, HIGH, value_range=(0, 255))
        assert tc.canny(source, LOW, HIGH, value_range=(0, 255), out=target) is target
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 0)
    assert isinstance(edges, tc.Image)
    assert_same(source, PICTURE.astype(dtype))
    for result in (edges, target, tc.canny(source, LOW, HIGH, value_range=(0, 255), out=source)):
        assert_same(result, EDGES.astype(dtype))


@pytest.mark.parametrize(
    "build, layout",
    [
        (lambda ti: ti.Vector.ndarray(3, ti.i32, (21, 35)), "HWC"),
        (lambda ti: ti.Matrix.ndarray(2, 3, ti.i32, (21, 35)), "HWBC"),
        (lambda ti: ti.Vector.field(3, ti.i32, (21, 35)), "HWC"),
        (lambda ti: ti.Vector.field(3, ti.i32, (21, 35), layout=ti.Layout.SOA), "HWC"),
        (lambda ti: ti.Matrix.field(3, 1, ti.i32, (21, 35)), "HWC"),
        (lambda ti: ti.Matrix.field(2, 3, ti.i32, (21, 35)), "HWBC"),
        (lambda ti: ti.field(ti.i32, (3, 21, 35), order="kji"), "BHW"),
        (lambda ti: ti.field(ti.i32, (35, 21), offset=(-4, 6)), "WH"),
    ],
)
def test_a_container_is_read_as_its_to_numpy(build, layout, ti):
    container = build(ti)
    levels = scene(*container.to_numpy().shape)
    filled(container, levels.astype(np.int32))
    channels = 3 if "C" in layout else None
    tc.canny(container, LOW, HIGH, layout=layout, value_range=(0, 255), channels=channels, out=container)
    assert_same(container, opencv_edges(levels, layout, channels=channels).astype(np.int32))


def test_containers_serve_as_thresholds_and_mask(ti):
    frames, low = scene_in("BHW"), np.float32([50, 150, 250])
    shown = np.uint8(scene(21, 35, seed=9) > 20)
    expected = np.stack([models.canny(*pair, HIGH, mask=shown) for pair in zip(frames, low, strict=True)])
    assert 0 < expected.sum() < opencv_edges(frames, "BHW", low).sum()
    mask = filled(ti.ndarray(ti.u8, (21, 35)), shown)
    assert_same(tc.canny(frames, filled(ti.field(ti.f32, 3), low), HIGH, mask=mask, layout="BHW"), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "bool", "float16", "bfloat16", "float32"])
def test_to_taichi_copies_to_32_bits(dtype, ti):
    values = (scene(21, 35, 3).astype(int) * 257 - 900).astype(np.int16).astype(dtype)
    image = tc.upload(values)
    with tc.profile() as receipt:
        array = image[1:, ::-2].to_taichi()
    assert isinstance(array, ti.Ndarray)
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 0)
    assert_same(array, values[1:, ::-2].astype("float32" if "float" in dtype else "int32"))
    array.fill(0)
    assert_same(image, values)


def test_a_programs_own_kernel_replaces_a_stage(ti):
    @ti.kernel
    def only_vertical(dx: ti.types.ndarray(), dy: ti.types.ndarray()):
        for i, j in dx:
            dx[i, j], dy[i, j] = dx[i, j] * 2, 0

    image = tc.upload(PICTURE)
    dx, dy, labels, edges = (ti.ndarray(ti.i32, PICTURE.shape) for _ in range(4))
    with tc.profile() as receipt:
        tc.gradients(image, out=(dx, dy))
        only_vertical(dx, dy)
        tc.hysteresis(tc.suppress(dx, dy, LOW, HIGH, out=labels), out=edges)
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 0)
    doubled = 2 * cv2.Sobel(PICTURE, cv2.CV_16S, 1, 0, borderType=cv2.BORDER_REPLICATE)
    assert_same(edges, cv2.Canny(doubled, doubled * 0, LOW, HIGH).astype(np.int32))


def test_a_field_that_is_not_placed_is_refused_until_it_is(ti):
    field = ti.field(ti.i32)
    try:
        with pytest.raises(ValueError, match="image cannot be used: it is a field without a shape"):
            tc.canny(field, LOW, HIGH, value_range=(0, 255))
    finally:
        ti.root.dense(ti.ij, PICTURE.shape).place(field)
    field.from_numpy(PICTURE.astype(np.int32))
    assert_same(tc.canny(field, LOW, HIGH, value_range=(0, 255)), cv2.Canny(PICTURE, LOW, HIGH).astype(np.int32))


def test_one_container_cannot_take_two_results(ti):
    for container in (ti.ndarray(ti.i32, PICTURE.shape), ti.field(ti.i32, PICTURE.shape)):
        with pytest.raises(ValueError, match="the same array twice"):
            tc.gradients(PICTURE, out=(container, container))


def test_a_dropped_ndarray_is_released_by_a_wait_and_not_before(ti, device):
    image = tc.upload(as_floats(PICTURE, "float32"))
    image.to_taichi()  # compiling leaves cycles behind
    gc.disable()  # device memory must not wait for the collector
    try:
        alive = weakref.ref(image.to_taichi())
        assert (alive() is not None) == (device.backend in ("vulkan", "metal"))  # where Taichi would never free it
        tc.synchronize()
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.backend("vulkan", "metal")
def test_dropped_ndarrays_do_not_pile_up(device, monkeypatch):
    monkeypatch.setattr(device, "DRAIN_BYTES", 3 * 4 * PICTURE.size)
    image = tc.upload(PICTURE)
    arrays = [weakref.ref(image.to_taichi()) for _ in range(20)]
    assert sum(alive() is not None for alive in arrays) <= 3


def test_a_failed_ndarray_allocation_is_a_memory_error(ti, monkeypatch):
    def refuse(*_):
        raise RuntimeError("Failed to allocate")

    image = tc.upload(PICTURE)
    with monkeypatch.context() as patch:
        patch.setattr(ti, "ndarray", refuse)
        with pytest.raises(MemoryError, match="no room for a result of 2,940 bytes"):
            image.to_taichi()
    assert_same(image.to_taichi(), PICTURE.astype(np.int32))


def test_an_image_passed_to_a_programs_kernel_names_to_taichi(ti):
    for annotation in (ti.types.ndarray(), ti.types.ndarray(ti.i32, 2), ti.template()):

        @ti.kernel
        def clear(pixels: annotation):
            for i, j in pixels:
                pixels[i, j] = 0

        with pytest.raises(TypeError, match=r"Pass image\.to_taichi\(\)"):
            clear(tc.upload(PICTURE))

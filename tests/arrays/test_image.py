"""The resident image: owned copies, views, metadata, and sharing with other libraries."""

import copy
import gc
import operator
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from array_kinds import HIGH, KINDS, LOW, OnlyDLPack, assert_same, make, opencv_edges, scene, scene_in

import taichi_canny as tc

PICTURE = scene(21, 35)
shares_memory = pytest.mark.backend("cpu", "cuda")


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "bool", "float16", "bfloat16", "float32"])
def test_upload_and_numpy_are_copies(dtype):
    values = scene_in("HWC").astype(dtype)
    source = values.copy()
    image = tc.upload(source)
    source[...] = image.numpy()[...] = 0
    assert (image.shape, image.dtype, image.layout, image.metadata) == (values.shape, dtype, "HWC", {})
    assert_same(image, values)


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_can_be_uploaded(kind):
    image = tc.upload(make(kind, scene_in("BCHW"), "BCHW"), layout="BCHW")
    assert isinstance(image, tc.Image)
    assert_same(image, scene_in("BCHW"))


@pytest.mark.parametrize("layout", ["HW", "HWC", "BCHW", "WBH"])
def test_a_region_is_a_whole_image_with_the_same_metadata(layout):
    levels = scene_in(layout)
    image = tc.upload(levels, layout=layout, metadata={"camera": 2})
    for rows, columns in [np.s_[3:17, 5:30], np.s_[::2, 1::3], np.s_[::-1, 30:2:-1], np.s_[-1:, -99:99]]:
        expected = levels[tuple({"H": rows, "W": columns}.get(letter, slice(None)) for letter in layout)]
        for region in (image[rows, columns], image[rows][:, columns]):
            edges = tc.canny(region, LOW, HIGH)
            assert region.metadata == edges.metadata == {"camera": 2}
            assert_same(region, expected)
            assert_same(edges, opencv_edges(expected, layout))


def test_a_region_is_a_view_that_keeps_its_memory_alive(device):
    image = tc.upload(PICTURE)
    before = device.pool.total_bytes
    region = image[2:20, 3:33]
    assert device.pool.total_bytes == before
    tc.canny(region, LOW, HIGH, out=region)
    expected = PICTURE.copy()
    expected[2:20, 3:33] = opencv_edges(PICTURE[2:20, 3:33])
    assert_same(image, expected)
    del image
    tc.empty_cache()
    others = [tc.upload(PICTURE * 0) for _ in range(3)]
    assert_same(region, expected[2:20, 3:33])
    assert_same(others[0], PICTURE * 0)


def test_each_image_has_its_own_metadata():
    given = {"camera": 2}
    image = tc.upload(PICTURE, metadata=given)
    for derived in (tc.canny(image, LOW, HIGH), image[1:], copy.copy(image), copy.deepcopy(image), tc.upload(image)):
        assert derived.metadata.pop("camera") == 2
    given.clear()
    assert image.metadata == {"camera": 2}
    assert tc.canny(image, LOW, HIGH, out=tc.upload(PICTURE, metadata={"slot": 1})).metadata == {"slot": 1}


def test_results_kept_at_once_stay_intact():
    pictures = [scene(21, 35, seed=seed) for seed in range(4)]
    kept = [(tc.canny(picture, LOW, HIGH), tc.canny(tc.upload(picture), LOW, HIGH)) for picture in pictures]
    for _ in range(3):
        tc.canny(tc.upload(PICTURE), 0, 0)
        tc.empty_cache()
    for picture, results in zip(pictures, kept, strict=True):
        for result in results:
            assert_same(result, opencv_edges(picture))


def test_a_deep_copy_has_its_own_pixels():
    image = tc.upload(PICTURE)
    twin = copy.deepcopy(image)
    tc.canny(image, LOW, HIGH, out=image)
    assert_same(twin, PICTURE)
    assert_same(np.asarray(twin, np.float32), PICTURE.astype(np.float32))


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda image: image[3], TypeError, "one slice of rows and one of columns"),
        (lambda image: image[:, :, :], TypeError, "one slice of rows and one of columns"),
        (lambda image: image[5:5], ValueError, "selects none of the 21 along H"),
        (pickle.dumps, TypeError, r"Send its \.numpy\(\)"),
        (lambda image: tc.canny(image, LOW, HIGH, layout="WH"), ValueError, "contradicts image's own layout 'HW'"),
        (lambda image: tc.canny(PICTURE, LOW, HIGH, layout="WH", out=image), ValueError, "out has layout 'HW'"),
        (lambda image: tc.upload(PICTURE, metadata=[1]), TypeError, "must be a mapping"),
        (lambda image: tc.upload(PICTURE.astype(np.int64)), TypeError, "dtype int64"),
        (lambda image: tc.upload(PICTURE.astype(np.int16), value_range=(0, 255)), ValueError, "dtype int16"),
        (lambda image: tc.upload(PICTURE > 0, value_range=(0, 1)), ValueError, "contradicts array's dtype bool"),
        (lambda image: tc.upload(scene_in("BHW")), ValueError, "needs a layout"),
        (lambda image: tc.upload(np.broadcast_to(np.uint8(0), (2**20, 2**20))), ValueError, "too large"),
    ],
)
def test_misuse_is_refused_before_any_allocation(misuse, error, message, allocations):
    image = tc.upload(PICTURE)
    allocations.clear()
    with pytest.raises(error, match=message):
        misuse(image)
    assert not allocations


def test_to_taichi_refuses_what_an_ndarray_cannot_hold(device, monkeypatch):
    with pytest.raises(ValueError, match="cannot be empty"):
        tc.upload(np.zeros((0, 8, 8), np.uint8), layout="BHW").to_taichi()
    image = tc.upload(scene(32, 33))
    monkeypatch.setattr(device, "max_buffer", 4096)
    with pytest.raises(ValueError, match="takes 4,224 bytes"):
        image.to_taichi()


@shares_memory
@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool", "float16", "bfloat16", "float32"])
def test_an_export_shares_memory(dtype):
    values = scene_in("HWC").astype(dtype)
    image = tc.upload(values)
    tensor = torch.from_dlpack(image[2:, 1::2])
    assert_same(tensor, values[2:, 1::2])
    tensor.zero_()
    values[2:, 1::2] = 0
    assert_same(image, values)


@shares_memory
def test_an_export_owns_the_buffer_until_it_dies(device):
    gc.collect()
    tc.empty_cache()
    before = device.pool.total_bytes
    tensor, unused = torch.from_dlpack(tc.upload(PICTURE)), tc.upload(PICTURE).__dlpack__()
    tc.empty_cache()
    tc.upload(PICTURE * 0)
    assert_same(tensor, PICTURE)
    del tensor, unused
    tc.empty_cache()
    assert device.pool.total_bytes == before


@shares_memory
def test_export_options():
    image = tc.upload(PICTURE)
    image.metadata["cannot be copied"] = (number for number in ())
    assert_same(torch.from_dlpack(image[::-1]), PICTURE[::-1])
    torch.from_dlpack(image.__dlpack__(copy=True)).zero_()
    assert_same(image, PICTURE)
    with pytest.raises(BufferError, match="only as a copy"):
        image[::-1].__dlpack__(copy=False)
    with pytest.raises(BufferError, match=r"Use \.numpy\(\)"):
        image.__dlpack__(dl_device=(7, 0))


@pytest.mark.backend("cpu")
def test_numpy_and_jax_import_an_image_on_the_cpu():
    import jax

    image = tc.upload(PICTURE)
    assert np.shares_memory(np.from_dlpack(image), np.from_dlpack(image[1:]))
    assert_same(jax.numpy.from_dlpack(image), PICTURE)
    assert not hasattr(image, "__cuda_array_interface__")


@pytest.mark.backend("vulkan", "metal")
def test_elsewhere_an_export_names_numpy():
    with pytest.raises(BufferError, match=r"Use \.numpy\(\)"):
        torch.from_dlpack(tc.upload(PICTURE))


def test_an_unknown_librarys_array_is_borrowed_only_for_the_call():
    array = scene_in("BHW")[:, 1:, ::-2]
    array.flags.writeable = np.lib.NumpyVersion(np.__version__) < "2.1.0"  # which could not export it
    expected, alive = opencv_edges(array, "BHW"), weakref.ref(array)
    edges = tc.canny(OnlyDLPack(array), LOW, HIGH, layout="BHW")
    del array
    assert alive() is None
    assert isinstance(edges, tc.Image)
    assert_same(edges, expected)


def test_an_unknown_library_may_predate_versions_but_cannot_be_out():
    old = SimpleNamespace(__dlpack__=lambda stream=None: PICTURE.__dlpack__(), __dlpack_device__=lambda: (1, 0))
    assert_same(tc.canny(old, LOW, HIGH), opencv_edges(PICTURE))
    with pytest.raises(TypeError, match="not known to be writable"):
        tc.canny(PICTURE, LOW, HIGH, out=old)
    with pytest.raises(TypeError, match="it is a SimpleNamespace"):
        tc.canny(SimpleNamespace(), LOW, HIGH)


@pytest.mark.filterwarnings("ignore:.*pass through the host")
def test_an_array_on_an_unknown_device_is_asked_for_a_host_copy():
    def on_opencl(export):
        return SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (4, 0))

    with tc.profile() as receipt:
        edges = tc.canny(on_opencl(lambda dl_device, max_version: PICTURE.__dlpack__()), LOW, HIGH)
    assert receipt.downloaded_bytes == PICTURE.size
    assert_same(edges, opencv_edges(PICTURE))
    with pytest.raises(ValueError, match=r"cannot address its device\. Copy it to a NumPy array"):
        tc.canny(on_opencl(lambda: None), LOW, HIGH)


@pytest.mark.parametrize("test", ["eq", "ne", "lt", "le", "gt", "ge", "contains"])
def test_a_comparison_raises_rather_than_answer_for_the_object(test):
    edges = tc.canny(tc.upload(scene(8, 8)), LOW, HIGH)
    for other in (255, edges, edges.numpy()):
        with pytest.raises(TypeError, match=r"\.numpy\(\)"):
            getattr(operator, test)(edges, other)


def test_an_image_has_no_truth_value_but_is_a_key_and_numpy_reads_its_pixels():
    blank = tc.upload(np.zeros((4, 4), np.uint8))
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        bool(blank)
    assert {blank: 1, blank[:]: 2}[blank] == 1
    assert (np.any(blank), np.sum(np.equal(blank, 0))) == (False, 16)

"""Under JAX's transforms, a call gives OpenCV's answer for inputs other than those that were traced."""

import functools

import jax
import numpy as np
import PIL.Image
import pytest
from array_kinds import HIGH, LOW, as_floats, assert_all_same, assert_same, has_nvidia_gpu, opencv_edges, scene, to_jax
from traced_calls import answers, everything

import taichi_canny as tc

TRACED, OTHER = scene(24, 36, 3), scene(24, 36, 3, seed=1)


@pytest.fixture
def array():
    return lambda values: to_jax(values, "gpu" if has_nvidia_gpu() else "cpu")


def test_jit_is_exact_on_other_pixels(array):
    compiled = jax.jit(everything)
    for picture in (TRACED, OTHER):
        assert_all_same(compiled(array(picture)), answers(picture))


@pytest.mark.parametrize("outer", [jax.jit, lambda function: function], ids=["in jit", "alone"])
def test_vmap_makes_one_batch(array, outer):
    pictures = scene(2, 3, 24, 36, 3)
    expected = [np.stack(each) for each in zip(*map(answers, pictures[0]), strict=True)]
    assert_all_same(outer(jax.vmap(everything, 1))(array(pictures[0].swapaxes(0, 1))), expected)
    nested = outer(jax.vmap(jax.vmap(lambda image: tc.canny(image, LOW, HIGH))))
    assert_same(nested(array(pictures)), opencv_edges(pictures, "BTHWC"))
    assert str(jax.make_jaxpr(nested)(pictures)).count("_callback[") == 1


def test_an_option_may_be_a_jax_array_from_outside_the_trace(array):
    mean = array(np.float32([0.25, 0.5, 0.75]))
    packed = jax.jit(lambda image: tc.pack_chw(image, mean=mean))(array(OTHER))
    assert_same(packed, tc.pack_chw(OTHER, mean=(0.25, 0.5, 0.75)))


def test_thresholds_alone_may_be_traced(array):
    lows = np.float32([50, 150, 250])
    swept = jax.jit(jax.vmap(lambda low: tc.canny(TRACED, low, HIGH)))(array(lows))
    assert_same(swept, np.stack([opencv_edges(TRACED, low=low) for low in lows]))


def test_bfloat16_in_a_scan_under_grad(array):
    def edge_pixels(weight, frames):
        def step(total, frame):
            edges = tc.canny(frame * weight.astype(frame.dtype), LOW, HIGH, value_range=(0, 1))
            return total + weight * edges.astype(np.float32).sum(), None

        return jax.lax.scan(step, 0.0, frames)[0]

    frames = scene(3, 24, 36)
    slope = jax.jit(jax.grad(edge_pixels))(1.0, array(as_floats(frames, "bfloat16")))
    assert slope == np.count_nonzero(opencv_edges(frames, "BHW")) > 0


def test_an_eager_call_may_wait_for_a_compiled_one(array):
    compiled = jax.jit(lambda image: tc.dilate(jax.lax.fori_loop(0, 2000, lambda _, x: x[::-1], image), 1))
    for _ in range(10):
        assert_same(tc.canny(compiled(array(OTHER)), LOW, HIGH), opencv_edges(OTHER))


@pytest.mark.backend("cuda")
def test_on_cuda_nothing_passes_through_the_host(array, device, monkeypatch):
    if not has_nvidia_gpu():
        pytest.skip("needs a GPU")
    for transfer in ("upload", "download"):
        monkeypatch.setattr(device, transfer, None)
    assert_same(jax.jit(lambda image: tc.canny(image, LOW, HIGH))(array(OTHER)), opencv_edges(OTHER))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda image: tc.edge_points(image, LOW, HIGH), TypeError, "JAX cannot trace edge_points"),
        (tc.upload, TypeError, "JAX cannot trace upload"),
        (lambda image: tc.dilate(image, 3, out=np.empty_like(TRACED)), TypeError, "out cannot be used while JAX"),
        (lambda image: tc.canny(image, LOW, HIGH, aperture=4), ValueError, "aperture is 4"),
    ],
)
def test_what_cannot_be_traced_raises(array, call, error, message):
    with pytest.raises(error, match=message):
        jax.jit(call)(array(TRACED))


@pytest.mark.parametrize("mask", [None, OTHER[..., 0] > 9], ids=["alone", "with a mask"])
def test_vmap_takes_a_numpy_batch(mask):
    pictures = scene(2, 24, 36, 3)
    edges = jax.vmap(lambda image: tc.canny(image, LOW, HIGH, mask=mask))(pictures)
    assert_same(edges, np.stack([tc.canny(picture, LOW, HIGH, mask=mask) for picture in pictures]))


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap])
@pytest.mark.parametrize("convert", [tc.upload, PIL.Image.fromarray, np.ma.array, np.float64])
def test_an_image_that_jax_cannot_hold_is_refused_beside_a_traced_argument(array, convert, transform):
    image = convert(OTHER)
    with pytest.raises(TypeError, match="image cannot be used while JAX traces low"):
        transform(lambda low: tc.canny(image, low, HIGH))(array(np.float32([LOW])))


def test_masked_samples_are_not_dropped_from_a_threshold_or_a_mask(array):
    for options in ({"low": np.ma.array([LOW], mask=True)}, {"mask": np.ma.masked_less(OTHER[..., 0], 99)}):
        call = functools.partial(tc.canny, **{"low": LOW, "high": HIGH, "layout": "BHWC"} | options)
        with pytest.raises(ValueError, match="has masked samples"):
            jax.jit(call)(array(TRACED[None]))

"""The staged schedule: each stage against an independent model, and all of them against `canny`."""

import math

import cv2
import models
import numpy as np
import pytest
from array_kinds import assert_same
from stage_checks import noise

import taichi_canny as tc
from taichi_canny.image import IMAGE
from taichi_canny.kernels.canny import staged
from taichi_canny.ops.canny_input import arithmetic
from taichi_canny.ops.canny_passes import destination
from taichi_canny.ops.canny_stages import IDLE_ARGUMENTS
from taichi_canny.ops.define import operation
from taichi_canny.planning.frames import samples_of

THRESHOLDS = {3: (300, 700), 5: (3000, 7500), 7: (30000, 65000)}  # so that noise has weak edges to keep and to drop
SHAPES = [(1, 1), (1, 9), (9, 1), (8, 8), (17, 23), (36, 44)]
RULES = [(3, False, 1), (3, True, 3), (5, False, 4), (5, True, 1), (7, False, 2), (7, True, 1)]


@pytest.mark.parametrize(("aperture", "l2", "channels"), RULES)
def test_every_intermediate_equals_the_model(rng, aperture, l2, channels):
    rule, (low, high) = {"aperture": aperture, "l2": l2}, THRESHOLDS[aperture]
    for shape in SHAPES:
        image = noise(rng, *shape, channels)
        dx, dy = models.gradients(image, aperture, l2)
        edges = cv2.Canny(image, low, high, apertureSize=aperture, L2gradient=l2)
        expected = (dx, dy, models.labels(dx, dy, low, high, aperture, l2), edges)
        for result, wanted in zip(tc.canny_stages(image, low, high, **rule), expected, strict=True):
            assert_same(result, wanted, case=shape)
    assert set(np.unique(expected[2])) == {0, 1, 2}


@pytest.mark.parametrize("conditions", [(), ("dirty_scratch", "small_grid")], ids=["plain", "dirty and strided"])
@pytest.mark.parametrize("aperture", THRESHOLDS)
def test_the_three_stages_by_hand_equal_canny(rng, aperture, conditions, request):
    for name in conditions:
        request.getfixturevalue(name)
    for shape in SHAPES:
        pixels = noise(rng, *shape)
        image = tc.upload(pixels)
        labels = tc.suppress(*tc.gradients(image, aperture=aperture), *THRESHOLDS[aperture], aperture=aperture)
        edges = tc.hysteresis(labels).numpy()
        assert_same(edges, tc.canny(image, *THRESHOLDS[aperture], aperture=aperture).numpy(), case=shape)
        assert_same(edges, cv2.Canny(pixels, *THRESHOLDS[aperture], apertureSize=aperture), case=shape)


@operation("horizontal", "image")
def _horizontal_rows(builder, aperture):
    images = builder.image("image", None, None)
    pitch = (images.width // staged.SPAN + 1) * staged.SPAN
    state = builder.output("out", (images.channels, images.height, pitch), "uint16", kind=IMAGE)
    for (part,) in builder.parts(images):
        src, maths = builder.read(part), arithmetic(aperture, False, False)
        arguments = {"src": src, "size": src, "state": state, "samples": samples_of(src), "maths": maths}
        builder.launch(staged.stages, {"horizontal": 0}, **IDLE_ARGUMENTS | destination(builder, None) | arguments)


@pytest.mark.parametrize("aperture", THRESHOLDS)
def test_the_horizontal_rows_are_right_before_they_are_overwritten(rng, aperture):
    taps = [math.comb(aperture - 2, k) for k in range(aperture - 1)]
    for height, width in SHAPES:
        image = noise(rng, height, width, 2)
        padded = np.pad(image.astype(np.float64), [(0, 0), (aperture // 2,) * 2, (0, 0)], "edge")
        expected = sum(tap * padded[:, k : k + width + 1] for k, tap in enumerate(taps))
        rows = _horizontal_rows.run((image,), (aperture,))[0].numpy()
        assert_same(rows[..., : width + 1].transpose(1, 2, 0).astype(np.float64), expected)


def test_every_aperture_7_derivative_rounds_as_float64_does():
    tc.init()
    import taichi as ti

    from taichi_canny.kernels.canny.gradient import sixteenth

    @ti.kernel
    def scale(values: ti.types.ndarray(ti.i32, 1)):
        for index in values:
            values[index] = sixteenth(values[index])

    steepest = 255 * sum(models.SMOOTHING[7]) * sum(tap for tap in models.DERIVATIVE[7] if tap > 0)
    raw = np.arange(-steepest, steepest + 1, dtype=np.int32)
    rounded = raw.copy()
    scale(rounded)
    assert_same(rounded, np.rint(raw / 16).astype(np.int32))


@pytest.mark.parametrize("aperture", THRESHOLDS)
def test_rows_and_forest_share_the_one_private_buffer(rng, aperture, allocations, device):
    """At 4K and from cold, the pool is asked for the four results and one buffer of under 4 bytes a pixel."""
    pixels = 2160 * 3840
    image = tc.upload(noise(rng, 2160, 3840))
    allocations.clear()
    tc.canny_stages(image, *THRESHOLDS[aperture], aperture=aperture)
    *results, private = [size for size in allocations if isinstance(size, int)]
    assert results == [device.buffer_size(size * pixels) for size in (2, 2, 1, 1)]
    assert 2 * pixels < private <= 4 * pixels
    assert allocations.count("launch") == 1


def test_four_channels_need_under_sixteen_bytes_a_pixel(rng):
    image = tc.upload(noise(rng, 2160, 3840, 4))
    with tc.profile() as receipt:
        tc.canny_stages(image, *THRESHOLDS[5], aperture=5)
    assert 0 < receipt.scratch_bytes <= 16 * 2160 * 3840


def test_results_go_to_the_outs_given(rng):
    image = noise(rng, 17, 23)
    outs = tuple(np.ones(image.shape, dtype) for dtype in (np.int16, np.int32, np.uint8, np.uint8))
    results = tc.canny_stages(image, 300, 700, out=outs)
    for result, out, expected in zip(results, outs, tc.canny_stages(image, 300, 700), strict=True):
        assert result is out
        assert_same(out, expected.astype(out.dtype))


DX, LABELS = np.zeros((8, 8), np.int16), np.zeros((8, 8), np.uint8)
HUGE = (50_000, 50_000)
REFUSALS = {
    "float labels": (lambda: tc.hysteresis(LABELS.astype(np.float32)), TypeError, "labels has dtype float32"),
    "bool labels": (lambda: tc.hysteresis(LABELS > 0), TypeError, "labels has dtype bool"),
    "colour labels": (lambda: tc.hysteresis(np.dstack([LABELS] * 3)), ValueError, "3 channels, but must have one"),
    "uint8 gradients": (lambda: tc.suppress(LABELS, LABELS, 1, 2), TypeError, "dx has dtype uint8"),
    "mixed gradients": (lambda: tc.suppress(DX, DX.astype(np.int32), 1, 2), TypeError, "dy has dtype int32"),
    "unequal gradients": (lambda: tc.suppress(DX, DX[1:], 1, 2), ValueError, r"dy has shape \(7, 8\)"),
    "NaN": (lambda: tc.suppress(DX, DX, 1, math.nan), ValueError, "high is NaN"),
    "aperture": (lambda: tc.gradients(LABELS, aperture=9), ValueError, "aperture is 9"),
    "one out": (lambda: tc.gradients(LABELS, out=DX), TypeError, "tuple of 2"),
    "one out twice": (lambda: tc.gradients(LABELS, out=(DX, DX)), ValueError, "same array twice"),
    "huge image": (lambda: tc.canny_stages(np.broadcast_to(np.uint8(0), HUGE), 1, 2), ValueError, "too large"),
    "huge labels": (lambda: tc.hysteresis(np.broadcast_to(np.uint8(0), HUGE)), ValueError, "too large"),
    "huge gradients": (lambda: tc.suppress(*[np.broadcast_to(np.int16(0), HUGE)] * 2, 1, 2), ValueError, "too large"),
}


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS.values(), ids=REFUSALS)
def test_bad_input_is_refused_before_any_allocation(allocations, call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert allocations == []

"""Each form of the classify pass that a GPU's registers can call for is exact, whichever GPU runs the test."""

import itertools

import models
import numpy as np
import pytest
from array_kinds import assert_same
from stage_checks import noise, plan_afresh

import taichi_canny as tc
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.ops.canny_passes import fused_form, in_lanes, within_registers
from taichi_canny.runtime.vulkan import adapters

INTEL = 0x8086
VENDORS = {"nvidia": adapters.NVIDIA, "amd": adapters.AMD, "intel": INTEL}
on_graphics = pytest.mark.backend("vulkan", "metal")


def form_for(vendor, channels, *options):
    maths = in_lanes(Arithmetic(*options), squares=channels == 1)
    return within_registers(maths, channels, adapters.registers_of(VENDORS[vendor]))


def a_case_for_each_form():
    """Since each is a compilation: one for each lanes, span, order, magnitude and depth, and the usual ones."""
    cases = {}
    for case in itertools.product(VENDORS, (1, 2, 4, 3), (3, 5, 7), (False, True), (False, True)):
        form = form_for(*case)
        cases[form.lanes, form.span, form.frugal, form.words, form.wide] = case
    usual = itertools.product(("nvidia", "intel"), (1, 3), [3], [False], [False])
    return sorted({*cases.values(), *usual})


@pytest.fixture
def made_by(device, monkeypatch):
    def pretend(vendor):
        monkeypatch.setattr(device, "registers", adapters.registers_of(VENDORS[vendor]))
        plan_afresh(device, monkeypatch)

    return pretend


@on_graphics
@pytest.mark.parametrize(("vendor", "channels", "aperture", "l2", "wide"), a_case_for_each_form())
def test_every_form_is_exact_at_every_width(rng, device, made_by, vendor, channels, aperture, l2, wide):
    made_by(vendor)
    form, _ = fused_form(device, Arithmetic(aperture, l2, wide), channels)
    assert form == form_for(vendor, channels, aperture, l2, wide)
    dtype = np.uint16 if wide else np.uint8
    for shape in [*[(1 + width % 10, width) for width in range(1, 26)], (37, 43)]:
        image = rng.integers(0, np.iinfo(dtype).max, (*shape, channels), dtype, endpoint=True)
        lengths = models.lengths(*models.gradients(image, aperture, l2), aperture, l2)
        low, high = np.quantile(lengths, (0.3, 0.95))
        expected = models.canny(image, low, high, aperture, l2)
        assert_same(tc.canny(image, low, high, aperture=aperture, l2=l2), expected, case=shape)
    assert 0 < expected.sum() < models.canny(image, low, low, aperture, l2).sum()


@on_graphics
@pytest.mark.parametrize("l2", [False, True], ids=["two sweeps", "four sweeps"])
def test_strips_narrower_than_a_tile_take_planes_masks_and_tall_bands(rng, made_by, small_grid, dirty_scratch, l2):
    made_by("intel")
    assert form_for("intel", 3, 3, l2).strip == (2 if l2 else 4)
    frames, mask = noise(rng, 2, 70, 21, 3), rng.random((2, 70, 21)) < 0.9
    expected = [models.canny(frame, 200, 700, 3, l2, shown) for frame, shown in zip(frames, mask, strict=True)]
    planes = np.ascontiguousarray(frames.transpose(0, 3, 1, 2))
    assert_same(tc.canny(planes, 200, 700, l2=l2, mask=mask[:, None], layout="BCHW")[:, 0], np.stack(expected))


def test_the_usual_forms_narrow_only_where_they_would_spill():
    for channels, vendor in itertools.product((1, 3), ("nvidia", "amd")):
        assert form_for(vendor, channels, 3, False) == Arithmetic(3, False, lanes=2, span=4)
    assert form_for("intel", 1, 3, False) == Arithmetic(3, False, lanes=2, span=4, frugal=True)
    assert form_for("intel", 3, 3, False) == Arithmetic(3, False, lanes=2, span=2, frugal=True)
    assert form_for("nvidia", 4, 7, True, True) == Arithmetic(7, True, True)

"""On CUDA, Canny reads floats and writes its channels without a conversion pass."""

import pytest
from programs import run_program
from systems import needs_gcc

pytestmark = [pytest.mark.backend("cpu", "cuda"), needs_gcc]

TOOLS = """
    import cv2
    import missing_data
    from array_kinds import HIGH, LOW, as_floats, opencv_edges, scene_in
    from float_levels import formula, hard_values
"""


@pytest.mark.parametrize("limits", [(0, 1), (-1, 1)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_hard_value_gets_the_formulas_level(tmp_path, cuda_driver, dtype, limits):
    source = f"""
    dtype, limits = np.dtype("{dtype}"), {limits}
    values = hard_values(dtype, limits)
    levels = formula(values, limits)
    # Each level's values fill rows of their own, in which any other level would be an edge.
    groups = [values[levels == level] for level in np.unique(levels)]
    image = np.concatenate([np.resize(np.repeat(group, 3), (len(group) // 21 + 6, 64)) for group in groups])
    with tc.profile() as receipt:
        edges = tc.canny(tc.upload(image, value_range=limits), 0, 0).numpy() == limits[1]
    assert "canny.quantise" not in [stage.name for stage in receipt.stages]
    assert np.array_equal(edges, (cv2.Canny(formula(image, limits), 0, 0) > 0) & ~missing_data.near(np.isnan(image), 2))
    """
    run_program(tmp_path, TOOLS + source, **cuda_driver)


@pytest.mark.parametrize(
    "layout, dtype, limits, channels",
    [
        ("BCHW", "float16", (0, 1), 3),
        ("BHWC", "float16", (0, 1), 3),
        ("BCTHW", "float32", (-1, 1), 1),
        ("BCHW", "uint8", None, 3),
        ("BHWC", "uint8", None, 3),
    ],
    ids=str,
)
def test_hints_are_exact_and_take_three_passes_if_rows_allow(tmp_path, cuda_driver, layout, dtype, limits, channels):
    source = f"""
    layout, dtype, limits, channels = {(layout, dtype, limits, channels)}
    stored = lambda levels: as_floats(levels, dtype, limits) if limits else levels
    for height, width in ((37, 48), (6, 44), (1, 8), (9, 21)):
        levels = scene_in(layout, H=height, W=width, C=3)
        image = tc.upload(stored(levels), layout=layout, value_range=limits)
        with tc.profile() as receipt:
            hints = tc.canny(image, LOW, HIGH, channels=channels)
        assert np.array_equal(hints.numpy(), stored(opencv_edges(levels, layout, channels=channels)))
        assert (len(receipt.stages) == 3) == (width % 8 == 0)
    """
    run_program(tmp_path, TOOLS + source, **cuda_driver)


def test_nans_are_found_as_they_are_read_wherever_they_are(tmp_path, cuda_driver):
    source = """
    for dtype, limits, channels in (("float32", (0, 1), 1), ("float16", (-1, 1), 3)):
        batch = np.tile(as_floats(scene_in("BHWC", B=1, H=12, W=24, C=channels), dtype, limits), (288, 1, 1, 1))
        for k, frame in enumerate(batch):
            frame[k // 24, k % 24, k % channels] = np.nan
        batch[7, 0, 7] = np.inf  # which is white, and not missing
        with tc.profile() as receipt:
            edges = tc.canny(tc.upload(batch, layout="BHWC", value_range=limits), LOW, HIGH).numpy() == limits[1]
        assert "canny.quantise" not in [stage.name for stage in receipt.stages]
        assert np.array_equal(edges, [missing_data.canny(frame, LOW, HIGH, value_range=limits) for frame in batch])
    """
    run_program(tmp_path, TOOLS + source, **cuda_driver)


def test_smoothing_and_thresholds_leave_nans_out(tmp_path, cuda_driver):
    source = """
    image = as_floats(scene_in("HW", H=50, W=64), "float32")
    image = missing_data.with_holes(image, missing_data.scattered(np.random.default_rng(0), image.shape))
    resident = tc.upload(image, value_range=(0, 1))
    edges = tc.canny(resident, 12, 30, sigma=1.5).numpy()
    assert edges.any() and np.array_equal(edges, missing_data.canny(image, 12, 30, sigma=1.5, value_range=(0, 1)))
    median = tc.auto_thresholds(resident, "median", high_factor=2)[1].numpy()
    assert median == 2 * np.median(formula(image, (0, 1))[~np.isnan(image)])
    """
    run_program(tmp_path, TOOLS + source, **cuda_driver)

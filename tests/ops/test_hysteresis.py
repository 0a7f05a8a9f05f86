"""Weak paths of any length and shape, and the union-find state that finds them."""

import cv2
import models
import numpy as np
import pytest
from array_kinds import assert_same
from drawings import GRAPHS, snake
from hypothesis import given
from hypothesis import strategies as st
from systems import is_software

import taichi_canny as tc
from taichi_canny.image import IMAGE
from taichi_canny.kernels.canny import staged
from taichi_canny.ops.canny_input import arithmetic
from taichi_canny.ops.canny_passes import destination, forest_bytes
from taichi_canny.ops.canny_stages import IDLE_ARGUMENTS
from taichi_canny.ops.define import operation


@operation("forest", "labels")
def _forest(builder, passes):
    """The state after some of the passes."""
    labels = builder.integers("labels", None, ["uint8"])
    state = builder.output("out", (10, forest_bytes(labels) // 40), "uint32", kind=IMAGE)
    for (part,) in builder.parts(labels):
        rows, maths = builder.read(part), arithmetic(3, False, False)
        arguments = {"labels": rows, "size": rows, "state": state, "maths": maths, **destination(builder, None)}
        builder.launch(staged.stages, dict.fromkeys(passes, 0), **IDLE_ARGUMENTS | arguments)


def untiled(words, shape):
    """The bit of each pixel, from a word per 8x4 tile."""
    y, x = np.indices(shape)
    return (words[y // 4 * -(-shape[1] // 8) + x // 8] >> (y % 4 * 8 + x % 8).astype(np.uint32)) & 1


def roots(state, labels):
    """Each labelled pixel's root key."""
    from taichi_canny.kernels.canny.forest import INDEX_MASK, SCRAMBLE, TOP_BITS, UNSCRAMBLE

    tiles, parents, found = state.shape[1], state.reshape(-1).tolist(), []
    for y, x in np.argwhere(labels).tolist():
        tile = y // 4 * -(-labels.shape[1] // 8) + x // 8
        block = parents[tiles + tile] >> ((y & 2) * 8 + (x & 6))
        name = (block & 3) | (block >> 6 & 12)
        key = name and ((name + 1) * tiles + tile) * SCRAMBLE & INDEX_MASK | TOP_BITS
        while key and (parent := parents[key * UNSCRAMBLE & INDEX_MASK]) != key:
            assert parent < key
            key = parent
        found.append(key)
    return np.array(found, np.int64)


@pytest.mark.parametrize("labels", GRAPHS.values(), ids=GRAPHS)
def test_roots_flags_and_output_on_drawn_graphs(labels, dirty_scratch):
    expected = models.hysteresis(labels)
    found = roots(_forest.run((labels,), (("tile", "union"),))[0].numpy(), labels)
    # Kept pixels all have root 0. The others have one root for each component.
    components = np.where(expected, 0, cv2.connectedComponents(np.minimum(labels, 1))[1])[labels > 0]
    assert_same(found == 0, components == 0)
    assert len(set(zip(found, components, strict=True))) == len(set(found)) == len(set(components))

    flags = _forest.run((labels,), (("tile", "union", "flag"),))[0].numpy()[0]
    assert_same(untiled(flags, labels.shape) == 1, expected == 255)
    assert_same(tc.hysteresis(labels), expected)


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    density=st.floats(0.2, 0.6),  # around 0.41, where components are largest and thinnest
    seed=st.integers(0, 2**32),
)
def test_equals_a_breadth_first_search_on_random_labels(shape, density, seed):
    draw = np.random.default_rng(seed).random(shape)
    labels = (draw < density).astype(np.uint8) + (draw < 0.003) * np.uint8(seed % 254 + 1)
    assert_same(tc.hysteresis(labels), models.hysteresis(labels))


def repeats(device):
    return 1000 if device.backend in ("cuda", "vulkan") and not is_software(device) else 5


def assert_always(device, compute, expected):
    """Races differ from run to run. Results are kept on the device, so that the runs follow each other closely."""
    for first in range(0, repeats(device), 100):
        for result in [compute() for _ in range(min(100, repeats(device) - first))]:
            assert np.array_equal(result.numpy(), expected)


@pytest.mark.parametrize("cut", [False, True])
def test_a_snake_of_half_a_million_pixels_survives_up_to_its_cut(device, cut, request):
    labels = snake(1025, cut)
    expected = np.where(labels, np.uint8(255), np.uint8(0))
    if cut:
        expected[:512] = expected[512, :512] = 0
    resident = tc.upload(labels)
    assert_always(device, lambda: tc.hysteresis(resident), expected)
    request.getfixturevalue("dirty_scratch")
    assert_same(tc.hysteresis(resident).numpy(), expected)


@pytest.mark.parametrize("cut", [False, True])
def test_canny_follows_a_faint_snake_from_its_one_bright_end(device, cut, request):
    image = np.zeros((1025, 1025), np.uint8)
    image[2:-3, 2:-3] = np.kron(np.minimum(snake(255, cut), 1), np.full((4, 4), 20, np.uint8))
    image[1018:1022, 2:6] = 120
    expected, ridges = cv2.Canny(image, 50, 150), cv2.Canny(image, 50, 50)
    assert np.count_nonzero(cv2.Canny(image, 150, 150)) < 20 < 250_000 < np.count_nonzero(ridges)
    assert expected[:500].any() != cut
    assert_same(expected[520:], ridges[520:])
    resident = tc.upload(image)
    assert_always(device, lambda: tc.canny(resident, 50, 150), expected)
    request.getfixturevalue("dirty_scratch")
    assert_same(tc.canny(resident, 50, 150).numpy(), expected)

"""The doctor's digests are OpenCV's answers, and its checks can fail."""

import numpy as np
import pytest

import taichi_canny as tc
from taichi_canny.bench import known_answers
from taichi_canny.bench.checking import expected_outputs
from taichi_canny.bench.workload import Workload

PLAIN_CANNY = "canny-image-203x157-trial"


@pytest.mark.parametrize("check", known_answers.DIGESTS)
def test_each_digest_is_opencvs_answer(check):
    case, digest = known_answers.DIGESTS[check]
    expected = expected_outputs(Workload(case, most_inputs=2))
    assert all(np.any(output) for output in expected)
    assert known_answers.digest(case, expected) == digest


def test_hysteresis_that_keeps_or_drops_every_weak_pixel_is_caught(monkeypatch):
    assert known_answers.is_exact(PLAIN_CANNY)
    canny = tc.canny
    for pick in (min, max):
        monkeypatch.setattr(tc, "canny", lambda image, *pair, pick=pick, **_: canny(image, pick(pair), pick(pair)))
        assert not known_answers.is_exact(PLAIN_CANNY)


def test_points_left_at_pixel_centres_are_caught(monkeypatch):
    assert known_answers.is_exact("edge_points")
    edge_points = tc.edge_points

    def whole_pixels(image, low, high):
        points = edge_points(image, low, high)
        if isinstance(image, np.ndarray):
            np.rint(points.xy, out=points.xy)
        return points

    monkeypatch.setattr(tc, "edge_points", whole_pixels)
    assert not known_answers.is_exact("edge_points")

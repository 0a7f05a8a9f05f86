"""The prefix sums that the operations after Canny share."""

import numpy as np
import pytest

from taichi_canny.ops import prefix_sums
from taichi_canny.ops.define import operation
from taichi_canny.planning import transfers


@operation("test", "counts", outs=())
def _sums(builder):
    counts = builder.array("counts")
    (length,) = counts.shape
    tree = builder.scratch((prefix_sums.room_for_sums(length),), "uint32")
    transfers.copy(builder, counts, tree.narrow(0, 0, length))
    prefix_sums.sum_in_place(builder, tree, length)
    transfers.copy(builder, tree.narrow(0, 0, length + 1), builder.output("sums", (length + 1,), "uint32"))


@pytest.mark.parametrize("length", [1, 15, 16, 17, 256, 4095, 4096, 70_001, 16**5 + 19])
def test_prefix_sums_at_each_level_of_the_tree(length, rng, dirty_scratch):
    counts = rng.integers(0, 2**32, length, np.uint32)
    (sums,) = _sums.run((counts,), ())
    np.testing.assert_array_equal(sums, np.r_[0, counts.cumsum(dtype=np.uint32)])

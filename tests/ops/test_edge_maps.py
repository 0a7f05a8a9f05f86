"""How the operations after Canny read edge maps."""

import ml_dtypes
import numpy as np
import pytest

import taichi_canny as tc
from taichi_canny.interop.kinds import NUMPY
from taichi_canny.ops import edge_maps
from taichi_canny.ops.define import operation
from taichi_canny.planning import transfers


@operation("test", "edges", outs=())
def _bits(builder, layout, value_range):
    edges = edge_maps.edge_map(builder, layout, value_range)
    bits = builder.scratch((edge_maps.bit_words(edges),), "uint32")
    edge_maps.pack_bits(builder, edges, bits)
    transfers.copy(builder, bits, builder.output("bits", bits.shape, "uint32", kind=NUMPY))


def assert_reads_as(edges, expected, layout=None, value_range=None):
    (bits,) = _bits.run((edges,), (layout, value_range))
    rows = np.unpackbits(bits.view(np.uint8), bitorder="little").reshape(*expected.shape[:-1], -1)
    np.testing.assert_array_equal(rows[..., : expected.shape[-1]], expected)
    assert rows.sum() == expected.sum()


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
)
def test_any_nonzero_sample_is_set(dtype, rng):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    if "float" in dtype.name:
        values = [0.0, -0.0, ml_dtypes.finfo(dtype).smallest_subnormal, -2, np.nan, np.inf]
    else:
        values = [0, 0, 1] if dtype.kind == "b" else [0, 0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max // 2 + 1]
    chosen = rng.integers(0, len(values), (9, 45))
    assert_reads_as(np.array(values, dtype)[chosen], (chosen >= 2) & (np.array(values, float)[chosen] != 0))


def test_black_is_not_set_where_a_range_puts_it_below_zero(rng):
    is_set = rng.random((5, 40)) < 0.5
    edges = np.float32(is_set * 2 - 1)
    assert_reads_as(edges, is_set, value_range=(-1, 1))
    assert_reads_as(tc.upload(edges, value_range=(-1, 1)), is_set)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 32), (2, 300, 1301)])
def test_a_batch_in_several_parts_is_one_run_of_rows(shape, rng, parts_of, dirty_scratch):
    parts_of(300)
    edges = np.uint8(rng.random(shape) < 0.6)
    assert_reads_as(edges, edges, "BHW")


def test_several_channels_are_refused():
    with pytest.raises(ValueError, match="edges has 3 channels"):
        _bits.run((np.zeros((4, 4, 3), np.uint8),), (None, None))

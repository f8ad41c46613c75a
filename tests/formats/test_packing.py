import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.packing import pack, pack_along, unpack, unpack_along

NARROW = [FORMATS[name] for name in ("e2m1", "e2m3", "e3m2")]


def bit_stream(codes, bits):
    each = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(each.reshape(-1), bitorder="little")


def test_the_even_fp4_element_takes_the_low_nibble():
    values = unpack(np.array([0x72, 0x1F], np.uint8), FORMATS["e2m1"], 4)
    assert values.astype(float).tolist() == [1.0, 6.0, -6.0, 0.5]


@pytest.mark.parametrize("format", NARROW, ids=lambda format: format.name)
@pytest.mark.parametrize("count", [*range(10), (1 << 19) + 3])
def test_streams_match_bitwise_packing(format, count):
    codes = np.random.default_rng(count).integers(0, 1 << format.bits, count, np.uint8)
    stream = bit_stream(codes, format.bits)
    assert np.array_equal(pack(codes.view(format.dtype)), stream)
    assert np.array_equal(unpack(stream, format, count).view(np.uint8), codes)


@given(st.sampled_from(NARROW), st.lists(st.sampled_from([0, 4, 8]), min_size=1, max_size=3), st.data())
def test_any_axis_round_trips(format, shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    codes = np.random.default_rng(0).integers(0, 1 << format.bits, shape, np.uint8)[::-1]
    packed = pack_along(codes.view(format.dtype), axis)
    assert packed.shape[axis] == shape[axis] * format.bits // 8
    assert np.array_equal(unpack_along(packed, format, axis).view(np.uint8), codes)


def test_stray_high_bits_do_not_reach_a_neighbour():
    assert pack(np.array([0xF1, 0x02], np.uint8).view(FORMATS["e2m1"].dtype)).tolist() == [0x21]


def test_lines_must_fill_whole_bytes():
    with pytest.raises(InputError, match="lines of 3 e2m1"):
        pack_along(np.zeros((2, 3), FORMATS["e2m1"].dtype), 1)
    with pytest.raises(InputError, match="lines of 4 bytes"):
        unpack_along(np.zeros((3, 4), np.uint8), FORMATS["e2m3"], 1)

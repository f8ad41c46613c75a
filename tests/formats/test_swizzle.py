import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmcheck.errors import InputError
from gemmcheck.formats.swizzle import SCALE_LAYOUTS, scale_layout_named, swizzle, unswizzle


def gfx950_offset(row, column, rows, columns, block):
    tile = row // 32 * -(-columns // 8) + column // 8
    return tile * 256 + column % 4 * 64 + row % 16 * 4 + column % 8 // 4 * 2 + row % 32 // 16


def gfx1250_offset(row, column, rows, columns, block):
    width = 128 // block
    return column // width * rows * width + row * width + column % width


def nvidia_offset(row, column, rows, columns, block):
    tile = row // 128 * -(-columns // 4) + column // 4
    return tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4


OFFSETS = {"gfx950": gfx950_offset, "gfx1250": gfx1250_offset, "nvidia": nvidia_offset}


@pytest.mark.parametrize("name", SCALE_LAYOUTS)
@given(st.integers(0, 300), st.integers(0, 20), st.sampled_from([16, 32]))
def test_each_scale_lands_at_its_offset_and_comes_back(name, rows, columns, block):
    scales = np.arange(1, 2 * rows * columns + 1).reshape(2, rows, columns)
    stored = swizzle(scales, SCALE_LAYOUTS[name], block)
    offsets = OFFSETS[name](*np.indices((rows, columns)), rows, columns, block)
    assert np.array_equal(stored[:, offsets], scales)
    assert np.count_nonzero(stored) == scales.size
    assert np.array_equal(unswizzle(stored, SCALE_LAYOUTS[name], block, scales.shape), scales)


def test_a_wrong_count_gives_both_sizes():
    with pytest.raises(InputError, match=r"40 scales.*takes 256"):
        unswizzle(np.zeros(40), SCALE_LAYOUTS["gfx950"], 32, (10, 4))


def test_a_block_that_does_not_fit_the_tile_is_refused():
    with pytest.raises(InputError, match="divides 128, not 48"):
        swizzle(np.zeros((4, 4)), SCALE_LAYOUTS["gfx1250"], 48)


def test_names_ignore_case_and_suggest():
    assert scale_layout_named("NVIDIA").name == "nvidia"
    with pytest.raises(InputError, match="did you mean gfx950"):
        scale_layout_named("gfx951")

import numpy as np
import pytest

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.matrix_units.emulation import accumulate_pairs
from gemmcheck.matrix_units.model import UnitModel


@pytest.mark.parametrize(
    ("model", "text", "chain", "flushes"),
    [
        (UnitModel("T", 32, 13, 13, 128), "T(32,13,13), promoted every 128", 128, False),
        (
            UnitModel("T", 8, 24, rounding="nearest", flush_subnormals=True),
            "T(8,24,23), rounded to nearest, subnormals flushed",
            None,
            True,
        ),
        (UnitModel("H", 32, 25, promote_every=128), "H(32,25,23), promoted every 128", 32, False),
        (UnitModel("D8", 16, 24), "D8(16)", None, False),
        (UnitModel("P", 4), "P(4)", None, True),
    ],
)
def test_description(model, text, chain, flushes):
    assert (str(model), model.chain, model.flushes) == (text, chain, flushes)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (("Q", 4), "unknown matrix-unit rule"),
        (("T", 4, 23, 23, None, "up"), "unknown matrix-unit rounding"),
        (("T", 0, 23), "block must be 1 to 128"),
        (("T", 4.0, 23), "block must be 1 to 128"),
        (("P", 3), "block must be 1 or 2 or 4"),
        (("H", 16, 25), "block must be 32"),
        (("T", 4), "alignment_bits must be 1 to 38"),
        (("T", 4, 23, 24), "result_bits must be 1 to 23"),
        (("D", 8, 25), "alignment_bits cannot be 25"),
        (("X", 1, None, 13), "result_bits must be 23"),
        (("T", 32, 13, 13, 48), "multiple of 32"),
        (("T", 32, 13, 13, 0), "multiple of 32"),
    ],
)
def test_impossible_models_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        UnitModel(*fields)


@pytest.mark.parametrize(
    "model",
    [UnitModel("T", 4, 23), UnitModel("T", 16, 25), UnitModel("T", 32, 13, 13), UnitModel("T", 4, 20, 12)],
    ids=str,
)
def test_the_cuts_bound_what_a_positive_chain_loses(model):
    k = 4096
    a, b = np.random.default_rng(0).random((2, 16, k)).astype(np.float16).astype(np.float64)
    running = np.cumsum(a * b, axis=1)[:, model.block - 1 :: model.block]
    bound = running.sum(axis=1) * (model.block * model.product_cut + model.step_cut)
    lost = running[:, -1] - accumulate_pairs(a, b, model, FORMATS["f16"], FORMATS["f16"])
    assert (bound / 4 < lost).all()
    assert (lost < bound).all()


def test_units_that_round_to_nearest_cut_nothing():
    assert UnitModel("X", 1).product_cut == UnitModel("X", 1).step_cut == 0
    assert UnitModel("T", 16, 25, rounding="nearest").step_cut == 0

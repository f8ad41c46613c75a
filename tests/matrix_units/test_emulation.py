"""Corner cases whose results can be worked out on paper, and unusable arguments."""

import numpy as np
import pytest

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.matrix_units import steps
from gemmcheck.matrix_units.emulation import accumulate, accumulate_pairs
from gemmcheck.matrix_units.model import UnitModel

HOPPER = UnitModel("T", 16, 25)
HOPPER_FP8 = UnitModel("T", 32, 13, 13)
FMA = UnitModel("X", 1)
BF16, E4M3, E8M0, F32 = (FORMATS[name] for name in ("bf16", "e4m3", "e8m0", "f32"))


def one(model, name, a, b, c=0.0, **options):
    a, b, fmt = np.array([a], np.float64), np.array([b], np.float64), FORMATS[name]
    return accumulate_pairs(a, b, model, fmt, fmt, c=np.array([c]), **options)[0]


def test_an_fma_rounds_once():
    # The product is 2^-24 - 2^-70. Rounding the sum to float64 first would make a tie, and go up.
    odd = 1 + 2.0**-23
    assert one(FMA, "f32", [odd], [2.0**-24 * (1 - 2.0**-23)], c=odd) == odd


@pytest.mark.parametrize(("sign", "expected"), [(1, 1 + 2.0**-23), (0, 1), (-1, 1)])
def test_an_exact_sum_lets_the_tiniest_product_break_a_tie(sign, expected):
    a, b = [2.0**127, sign * 2.0**-133, 2.0**-24, -(2.0**127)], [2.0**127, 2.0**-133, 1, 2.0**127]
    assert one(UnitModel("X", 4), "bf16", a, b, c=1.0) == expected


def test_tf32_operands_lose_their_low_bits():
    assert one(HOPPER, "tf32", [-(2 - 2.0**-23)], [1]) == -(2 - 2.0**-10)
    assert one(HOPPER, "tf32", [2.0**-136 + 2.0**-137], [2.0**100]) == 2.0**-36


@pytest.mark.parametrize("tails", [[2.0**-53] * 16, [2.0**-49, -(2.0**-59)]])
def test_a_zero_c_aligns_products_to_two_to_the_minus_158(tails):
    assert one(HOPPER, "bf16", [2.0**-100] * len(tails), tails) == 2.0**-149


@pytest.mark.parametrize(
    ("rule", "c", "products", "expected"),
    [
        ("D", 1, [2.0**-24, 2.0**-31], 1 + 2.0**-23),  # bit 31 breaks a tie
        ("D", 1, [2.0**-24, 2.0**-32], 1),  # bit 32 does not
        ("D", 1, [-3 * 2.0**-25, 2.0**-32], 1 - 2.0**-24),  # unless the sum falls to the binade below
        ("D", -1, [-(2.0**-24), -(2.0**-40)], -1 - 2.0**-23),  # any negative bit does
        ("D", -(2.0**-26), [1], 1 - 2.0**-24),
        ("D8", -(2.0**-25), [1], 1 - 2.0**-24),
        ("D8", -(2.0**-26), [1], 1),  # c is dropped
    ],
)
def test_cdna3_rounds_down_before_it_rounds_to_nearest(rule, c, products, expected):
    assert one(UnitModel(rule, 8), "bf16", products, np.ones(len(products)), c) == expected


def test_products_overflow_on_cdna3_but_not_on_nvidia():
    a, b = [2.0**100, -(2.0**100)], [2.0**100, 2.0**100]
    assert one(HOPPER, "bf16", a, b) == 0
    assert np.isnan(one(UnitModel("D", 8), "bf16", a, b))


def test_nvidia_gives_its_own_nan_and_only_positive_zeros():
    assert one(HOPPER, "bf16", [np.inf], [0]).view(np.uint32) == 0x7FFFFFFF
    assert one(HOPPER, "bf16", [-(2.0**-100)], [2.0**-100], c=-0.0).view(np.uint32) == 0


@pytest.mark.parametrize("model", [FMA, UnitModel("P", 1), UnitModel("D", 8)], ids=str)
def test_amd_results_underflow_to_a_signed_zero(model):
    assert one(model, "bf16", [-(2.0**-76)], [2.0**-76], c=-0.0).view(np.uint32) == 0x80000000


def test_an_fp8_chain_stalls_unless_promoted_or_split():
    # Once the sum is 2^14, a product of 1 lies below its 13 fraction bits.
    ones = np.ones(2**16)
    assert one(HOPPER_FP8, "e4m3", ones, ones) == 2**14
    assert one(HOPPER_FP8, "e4m3", ones, ones, splits=2) == 2**15
    assert one(UnitModel("T", 32, 13, 13, promote_every=128), "e4m3", ones, ones) == 2**16


def test_one_side_may_go_without_scales():
    options = {"b_scale": np.array([[2.0, 8.0]]), "scale_format": E8M0, "block": 32}
    assert one(HOPPER, "e2m1", np.ones(33), np.ones(33), **options) == 72


@pytest.mark.parametrize("shape", [(0, 3, 5), (3, 0, 5), (2, 3, 0), (300, 300, 2)])
def test_empty_and_large_outputs(shape):
    m, n, k = shape
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-8, 9, size).astype(np.float64) for size in ((m, k), (n, k), (m, n)))
    np.testing.assert_array_equal(accumulate(a, b, HOPPER, BF16, BF16, c=c, splits=9), c + a @ b.T)


def test_inputs_of_any_layout_are_left_alone_and_share_one_compilation():
    a = np.arange(24.0).reshape(4, 6)
    frozen = a.copy()
    frozen.flags.writeable = False
    for b in (a, frozen, np.asfortranarray(a), a.astype(np.float32)):
        np.testing.assert_array_equal(accumulate(a, b, HOPPER, BF16, BF16), frozen @ frozen.T)
    assert a.flags.writeable
    assert [len(loop.signatures) for loop in (steps.gather, steps.multiply, steps.fold_aligned)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": np.ones((2, 63))}, "same k"),
        ({"c": np.ones((2, 3))}, r"shape \(2, 2\)"),
        ({"splits": 0}, "at least 1"),
        ({"a_format": FORMATS["f64"]}, "not f64"),
        ({"b_format": FORMATS["i8"]}, "not i8"),
        ({"model": UnitModel("H", 32, 25), "a_format": BF16}, "at most 8 bits"),
        ({"model": UnitModel("G", 64, 35)}, "at most 4 bits"),
        ({"a_scale": np.ones((2, 2))}, "need a scale format"),
        ({"a_scale": np.ones((2, 1)), "scale_format": F32, "block": 32}, r"a_scale must have shape \(2, 2\)"),
        (
            {"model": UnitModel("G", 64, 35), "a_scale": np.ones((2, 8)), "scale_format": E8M0, "block": 8}
            | dict.fromkeys(["a_format", "b_format"], FORMATS["e2m1"]),
            "multiples of 16",
        ),
    ],
)
def test_unusable_arguments_are_named(changes, message):
    ones = np.ones((2, 64))
    with pytest.raises(InputError, match=message):
        accumulate(**{"a": ones, "b": ones, "model": HOPPER, "a_format": E4M3, "b_format": E4M3} | changes)


def test_pairs_need_as_many_rows_on_each_side():
    with pytest.raises(InputError, match="one shape"):
        accumulate_pairs(np.ones((2, 4)), np.ones((3, 4)), HOPPER, BF16, BF16)

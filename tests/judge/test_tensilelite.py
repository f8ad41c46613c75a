import numpy as np
import pytest

from gemmcheck.exact.reference import reference_of
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode, round_to
from gemmcheck.judge.tensilelite import tensilelite_rule
from gemmcheck.limits.limits import Limits
from gemmcheck.operation.arithmetic import arithmetic_of
from gemmcheck.operation.keywords import operation_of

TOLERANCES = {"f16": 0.01, "bf16": 0.1, "e4m3": 0.125, "e4m3fnuz": 0.125, "e5m2": 0.25, "e5m2fnuz": 0.25}
TOLERANCES |= {"f32": 2e-4, "f64": 1e-12, "c64": 2e-4, "c128": 1e-12, "i8": 0.0, "i32": 0.0}


def limits_of(a, b, compute=None):
    operation = operation_of(a, b)
    arithmetic = arithmetic_of(operation, None, compute)
    return Limits(operation, reference_of(operation.a, operation.b), arithmetic)


def rule_for(reference, d):
    return tensilelite_rule(limits_of(np.array([[reference]], float), np.ones((1, 1))), d.reshape(1, 1))


@pytest.mark.parametrize("name", [name for name in TOLERANCES if FORMATS[name].kind != "complex"])
def test_agrees_with_the_formula_written_out(name):
    format, tolerance, rng = FORMATS[name], TOLERANCES[name], np.random.default_rng(0)
    outcomes = set()
    for reference in rng.standard_normal(60) * 2.0 ** rng.integers(-8, 18, 60):
        d = encode(
            np.array([reference + (tolerance or 0.01) * rng.normal() * 3 * (abs(reference) + 1)]), format
        )
        a, b = float(d[0]), float(round_to(np.array(reference), format))
        expected = a == b or abs(a - b) < tolerance * (abs(a) + abs(b) + 1)
        assert rule_for(reference, d).passed == expected
        outcomes.add(expected)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("reference", "value", "dtype", "passed"),
    [
        (np.nan, np.nan, np.float32, False),
        (np.inf, np.inf, np.float32, True),
        (np.inf, np.inf, np.float64, True),
        (np.inf, -np.inf, np.float32, False),
        (1e5, np.inf, np.float16, True),
        (1e300, np.inf, np.float16, True),
        (1e5, 65504, np.float16, False),
        (1.0, np.inf, np.float16, False),
        (300.0, 127, np.int8, True),
        (-300.0, -128, np.int8, True),
        (2.5, 2, np.int8, True),
        (2.5, 3, np.int8, False),
    ],
)
def test_special_values(reference, value, dtype, passed):
    assert rule_for(reference, np.array(value, dtype)).passed == passed


@pytest.mark.parametrize(
    ("compute", "k", "tolerance", "vacuous"),
    [
        ("tf32x3", 9801, 0.99, False),
        ("tf32x3", 10000, 1.0, True),
        ("tf32", 400, 0.2, False),
        ("tf32x1", 9, 0.9, False),
        ("tf32x1", 16, 1.2, True),
        (None, 10000, 2e-4, False),
    ],
)
def test_root_k_tolerances_come_to_pass_a_negated_output(compute, k, tolerance, vacuous):
    a, b = np.ones((2, k), np.float32), np.full((k, 2), 4, np.float32)
    rule = tensilelite_rule(limits_of(a, b, compute), -(a @ b))
    assert (rule.tolerance, rule.vacuous, rule.passed) == (pytest.approx(tolerance), vacuous, vacuous)


def test_root_k_is_for_f32_outputs_only():
    a = np.ones((16, 16), np.float32)
    assert tensilelite_rule(limits_of(a, a, "tf32x1"), (a @ a).astype(np.float16)).tolerance == 0.01


def test_complex_parts_are_judged_separately():
    a, b = np.array([[1e4 + 1j]], np.complex64), np.ones((1, 1), np.complex64)
    assert tensilelite_rule(limits_of(a, b), a + np.complex64(1)).passed
    assert not tensilelite_rule(limits_of(a, b), a + np.complex64(1j)).passed


def test_every_element_counts():
    a, b = np.ones((2, 300, 4), np.float32), np.ones((4, 300), np.float32)
    limits, d = limits_of(a, b), np.asfortranarray(a @ b)
    assert tensilelite_rule(limits, d).passed
    d[-1, -1, -1] += 0.01
    assert not tensilelite_rule(limits, d).passed


def test_a_type_without_a_rule():
    assert rule_for(1.0, np.ones(1, FORMATS["e2m1"].dtype)) is None

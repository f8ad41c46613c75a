"""Rules that depend on the device, with tensors that claim to be on a GPU."""

import math

import pytest

import gemmcheck
from tests.gpu.attending import Attending
from tests.gpu.test_operators import on_a_cpu
from tests.pytorch.references import BF16, F, assert_names, normal, torch


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    def checker(reference):
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cuda", True)
            return gemmcheck.Checker.from_reference(reference)

    return checker


@pytest.mark.parametrize(
    ("operator", "batch", "addend", "may_store"),
    [(torch.baddbmm, (2,), (24,), True), (torch.addmm, (), (16, 24), True), (torch.addmm, (), (24,), False)],
)
def test_only_a_fused_bias_must_be_added_before_the_product_is_stored(
    as_if_on_a_gpu, operator, batch, addend, may_store
):
    c, a, b = normal(*addend, scale=8), normal(*batch, 16, 64), normal(*batch, 64, 24)
    sums, checker = a.double() @ b.double(), as_if_on_a_gpu(lambda: operator(c, a, b))
    assert checker.check((sums + c).to(BF16))
    assert bool(checker.check(sums.to(BF16) + c)) == may_store
    assert checker.check((sums + 1.02 * c.double()).to(BF16)).verdict == "likely_bug"


def test_the_fused_gelu_has_the_tanh_form(as_if_on_a_gpu):
    c, a, b = (normal(*shape, scale=0.5, dtype=torch.float32) for shape in ((24,), (16, 32), (32, 24)))
    sums = a.double() @ b.double() + c
    checker = as_if_on_a_gpu(lambda: torch._addmm_activation(c, a, b, use_gelu=True))
    assert checker.check(F.gelu(sums, approximate="tanh").float())
    assert_names(checker.check(F.gelu(sums).float()), "erf form of GELU was applied", verdict="suspicious")


def tf32(x):
    return ((x.contiguous().view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)


def in_three_parts(a, b):
    """As a matrix unit does it: eight products at a time, and each sum is truncated."""
    (a_high, a_low), (b_high, b_low) = (
        [part.double().unflatten(-1, (-1, 8)) for part in (tf32(x), tf32(x - tf32(x)))] for x in (a, b.mT)
    )
    pairs, total = ((a_low, b_high), (a_high, b_low), (a_high, b_high)), 0
    steps = torch.stack([torch.einsum("...msk,...nsk->s...mn", *pair) for pair in pairs], 1)
    for step in steps.flatten(0, 1).numpy():
        total = ((total + step).view("i8") & -(1 << 29)).view("f8")
    return torch.from_numpy(total).float()


def test_fused_float32_attention_may_multiply_in_three_parts_but_not_in_one(as_if_on_a_gpu):
    short, long = (Attending(8, keys, dtype=torch.float32, mean=2, size=16) for keys in (64, 16384))

    def kernel(multiply, q, k, v):
        return multiply((multiply(q, k.mT) / 4).softmax(-1), v)

    sides = long.tensors[:3]  # so many keys take the truncations past the limits of float32
    assert as_if_on_a_gpu(lambda: long.fused(*sides)).check(kernel(in_three_parts, *sides))
    sides = short.tensors[:3]
    assert not as_if_on_a_gpu(lambda: short.fused(*sides)).check(
        kernel(lambda a, b: tf32(a) @ tf32(b), *sides)
    )
    halves = [x.to(BF16) for x in sides]
    assert as_if_on_a_gpu(lambda: short.fused(*(x.float() for x in halves))).check(short.fused(*halves))


def test_what_depends_on_another_vendors_logsumexp_is_not_judged():
    name, case = "_scaled_dot_product_fused_attention_overrideable", Attending(16, 16, size=16)
    q, k, v, _ = case.tensors
    output, sums = case.written_out(q, k, v), (q.float() @ k.float().mT / 4).logsumexp(-1) / math.log(2)
    seed = torch.zeros((), dtype=torch.int64)

    def attend():
        return getattr(torch.ops.aten, name)(q, k, v)[:2]

    def weighted():
        output, sums = attend()
        return output * sums.exp2()[..., None]

    with on_a_cpu({name: (output, sums, None, None, 16, 16, seed, seed, None)}):
        assert gemmcheck.matches(output, lambda: attend()[0])
        assert gemmcheck.matches((1.1 * output, sums), attend).verdict == "likely_bug"
        assert [gemmcheck.matches(x(), x).verdict for x in (attend, weighted)] == ["unknown"] * 2

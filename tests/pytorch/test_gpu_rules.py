"""Rules that depend on the device, with tensors that claim to be on a GPU."""

import pytest

import gemmcheck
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

"""Attention's gradients, against autograd in float64 and a kernel that rounds where a GPU's does."""

import math

import pytest

import gemmcheck
from tests.gpu.attending import Attending
from tests.pytorch.references import BF16, F, normal, torch

grad, attend = torch.autograd.grad, F.scaled_dot_product_attention


def flash_backward(case):
    """Sums are in float32 and operands in 16 bits. Each row's Σ P·dP comes from the stored output."""
    (q, k, v, upstream), scale = (x.float() for x in case.tensors), case.size**-0.5
    k, v = (x.repeat_interleave(case.shared_by, 1) for x in (k, v))

    def rounded(x):
        return x.to(case.dtype).float()

    future = torch.ones(case.queries, case.keys, dtype=torch.bool).triu(1) & case.is_causal
    shares = (q @ k.mT * scale).masked_fill(future, -math.inf).softmax(-1)
    sums = (upstream * rounded(rounded(shares) @ v)).sum(-1, True)
    of_scores = rounded(shares * (upstream @ v.mT - sums))
    of_heads = (rounded(x) for x in (of_scores.mT @ q * scale, rounded(shares).mT @ upstream))
    gradients = of_scores @ k * scale, *(x.unflatten(1, (2, -1)).sum(2) for x in of_heads)
    return tuple(x.to(case.dtype) for x in gradients)


@pytest.mark.parametrize("reference", ["fused", "written_out"])
@pytest.mark.parametrize(
    "keywords",
    [{"is_causal": True}, {"spread": 8}, {"shared_by": 3, "mean": 0.5}, {"dtype": torch.float16, "mean": 1}],
    ids=str,
)
def test_a_fused_kernel_passes(reference, keywords):
    case = Attending(48, 48, **keywords)
    result = gemmcheck.matches(flash_backward(case), lambda: case.gradients(getattr(case, reference)))
    assert result, result


@pytest.mark.parametrize("heads", [0, (0, 0)], ids=["bmm", "mm"])
def test_a_reference_may_have_fewer_axes(heads):
    case = Attending(48, 48, spread=8)

    def forward(*sides):
        q, k, v = (x[heads].float() for x in sides)
        return (q @ k.mT / 8).softmax(-1) @ v

    def reference():
        return [x[heads] for x in case.gradients(forward, case.tensors[3][heads].float())]

    result = gemmcheck.matches([x[heads] for x in flash_backward(case)], reference)
    assert result, result


@pytest.mark.parametrize("reference", ["fused", "written_out"])
def test_faults_are_caught_in_the_gradient_that_has_them(reference):
    case = Attending(24, 24, size=16)
    (dq, dk, dv), shortened = flash_backward(case), case.tensors[3].clone()
    shortened[:, :, -1] = 0
    without_sums = case.exact(softmax=lambda x: (x - x.logsumexp(-1, True).detach()).exp())
    faults = [(without_sums[0], dk, dv), (dq, dk * 1.04, dv), (dq, dk, case.exact(shortened)[2])]
    checker = gemmcheck.Checker.from_reference(lambda: case.gradients(getattr(case, reference)))
    for number, result in enumerate(map(checker.check, faults)):
        assert result.verdict == "likely_bug"
        assert all(str(cause).startswith(f"output [{number}]") for cause in result.causes), result


# Of a query, key, value and bias, each of which may have a gradient.
CALLS = {
    "one tensor thrice": lambda q, k, v, bias: attend(q, q, q),
    "no batch": lambda q, k, v, bias: attend(q[0], k[0], v[0], scale=0.1),
    "broadcast heads": lambda q, k, v, bias: attend(q, k[:, :1], v[:, :1]),
    "a learnt bias": lambda q, k, v, bias: attend(q, k, v, bias),
    "a hidden row": lambda q, k, v, bias: attend(q, k, v, (bias > 0).tril(-1)),
    "changed in place": lambda q, k, v, bias: attend(q[0], k[0], v[0].detach()).mul_(2),
}


@pytest.mark.parametrize("name", CALLS)
def test_autograd_in_float64_agrees(name):
    inputs, upstream = [*normal(3, 1, 2, 24, 16), normal(24, 24)], normal(2, 24, 16)

    def gradients(dtype=BF16):
        leaves = [x.to(dtype).requires_grad_() for x in map(torch.detach, inputs)]
        output = CALLS[name](*leaves)
        found = grad(output, leaves, upstream.to(dtype).view_as(output), allow_unused=True)
        return [x.to(BF16) for x in found if x is not None]

    checker = gemmcheck.Checker.from_reference(gradients)
    assert checker.check(gradients())
    assert checker.check(gradients(torch.float64))


def test_attention_under_a_transform():
    q, k, v, upstream = normal(4, 1, 2, 24, 16)
    exact = torch.func.vjp(attend, q.double(), k.double(), v.double())[1](upstream.double())
    assert gemmcheck.matches(
        [x.to(BF16) for x in exact], lambda: torch.func.vjp(attend, q, k, v)[1](upstream)
    )


def test_a_second_derivative_is_refused():
    q = normal(2, 24, 16).requires_grad_()
    with pytest.raises(gemmcheck.InputError, match="no second derivative"):
        gemmcheck.matches(q, lambda: grad(attend(q, q, q).sum(), q, create_graph=True)[0])

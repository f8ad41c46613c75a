"""A kernel as a Python function:

    gemmcheck capture --hw gfx950 --suite examples/suite.yaml --kernel examples/split_k.py:gemm --out captured

The tensors are PyTorch's, on the GPU if there is one. Put your Triton or aiter launch in place of the body.
"""

SPLITS = 4


def gemm(a, b, d, alpha=1.0, beta=0.0, c=None):
    """a is [..., m, k], b is [..., k, n] and d is [..., m, n], each with the problem's own strides."""
    if not a.is_floating_point() or a.element_size() not in (2, 4):
        raise NotImplementedError("only bf16, f16 and f32")
    pieces = zip(a.tensor_split(SPLITS, dim=-1), b.tensor_split(SPLITS, dim=-2), strict=True)
    total = alpha * sum(x.float() @ y.float() for x, y in pieces)
    d.copy_(total if c is None else total + beta * c.float())

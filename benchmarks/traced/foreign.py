"""Kernels from onnxruntime and JAX, on PyTorch's tensors. They raise ImportError without their package."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


def onnx(operator: str, *inputs: Tensor | None, outputs: int = 1, **attributes: Any) -> Tensor:
    """The first output of one of onnxruntime's own operators. None stands for an input that is left out."""
    import onnxruntime
    from onnx import helper

    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: x.contiguous().numpy() for name, x in zip(names, inputs, strict=True) if name}
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feed.items()}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain="com.microsoft", **attributes)],
        operator,
        [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in feed.items()],
        [helper.make_tensor_value_info(name, types["x0"], None) for name in results],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return torch.from_numpy(onnxruntime.InferenceSession(model, options).run(None, feed)[0])


def splash(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, cap: float | None, sinks: Tensor | None) -> Tensor:
    """It takes queries that are scaled already."""
    from jax.experimental.pallas.ops.tpu import splash_attention

    masks = mask.expand(q.shape[1], -1, -1).numpy()
    kernel = splash_attention.make_splash_mha_single_device(masks, attn_logits_soft_cap=cap, interpret=True)
    extra = {} if sinks is None else {"sinks": _to_jax(sinks.float())}
    return _in_jax(kernel, q[0], k[0], v[0], **extra)[None]


def mha(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    from jax.experimental.pallas.ops.gpu import attention

    tensors = (x.transpose(1, 2) for x in (q, k, v))
    blocks = attention.BlockSizes(block_q=32, block_k=32)
    settings = {"sm_scale": scale, "causal": causal, "block_sizes": blocks, "interpret": True}
    return _in_jax(attention.mha, *tensors, segment_ids=None, **settings).transpose(1, 2)


def gmm(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    return _in_jax(_gmm(), a, b, sizes).to(a.dtype)


def ragged_dot(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    import jax

    return _in_jax(jax.lax.ragged_dot, a, b, sizes)


@cache
def _gmm() -> Callable[..., Any]:
    import jax
    from jax.experimental.pallas.ops.tpu import megablox

    return jax.jit(lambda *arrays: megablox.gmm(*arrays, tiling=(32, 128, 128), interpret=True))


def _to_jax(x: Tensor) -> Any:
    import jax.numpy as jnp

    return jnp.from_dlpack(x.contiguous())


def _in_jax(function: Callable[..., Any], *tensors: Tensor, **keywords: Any) -> Tensor:
    return torch.from_dlpack(function(*map(_to_jax, tensors), **keywords).block_until_ready()).clone()

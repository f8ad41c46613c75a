"""The arithmetic that PyTorch's switches allow a product."""

from typing import Any

import torch

_CONVERSIONS = {"tf32": "tf32", "bf16": "tf32x1"}  # by the value of fp32_precision


def allowed_arithmetic(dtype: Any, device_type: str, is_attention: bool = False) -> dict[str, str]:
    """As keywords, for inputs of this dtype."""
    on_gpu, cuda = device_type == "cuda", torch.backends.cuda.matmul
    if on_gpu and is_attention:  # fused kernels heed no switch
        return {}
    if dtype == torch.float32:
        precision = (cuda if on_gpu else torch.backends.mkldnn.matmul).fp32_precision
        return {"compute": _CONVERSIONS[precision]} if precision in _CONVERSIONS else {}
    if on_gpu and dtype == torch.float16:
        switches = {
            "accumulator": cuda.allow_fp16_accumulation,
            "reduction": cuda.allow_fp16_reduced_precision_reduction,
        }
        return {keyword: "f16" for keyword, is_on in switches.items() if is_on}
    if on_gpu and dtype == torch.bfloat16 and cuda.allow_bf16_reduced_precision_reduction:
        return {"reduction": "bf16"}
    return {}

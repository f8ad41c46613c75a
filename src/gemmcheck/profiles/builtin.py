"""Third-party profiles of inference tensors: absolute and unmeasured, so no GEMM is judged by them."""

from gemmcheck.profiles.profile import HardwareProfile, ranges_up_to

_SOURCE = "xPyD-hub/xPyD-acc, commit c42dfb3, src/xpyd_acc/hw_baseline.py"
_NOTE = "The source cites no measurement. The ranges describe inference tensors, not a GEMM of another scale."

# name, GPU, precision, attention, tensor parallelism, most max_abs_diff and mean_abs_diff, least cosine_sim
_ROWS = (
    ("a100-bf16-tp1", "A100", "BF16", "FlashAttention-v2", 1, 0.002, 0.0005, 0.9995),
    ("a100-fp16-tp1", "A100", "FP16", "FlashAttention-v2", 1, 0.001, 0.0002, 0.9998),
    ("a100-int8kv-tp2", "A100", "INT8-KV", "PagedAttention", 2, 0.015, 0.004, 0.996),
    ("h100-bf16-tp4", "H100", "BF16", "FlashAttention-v3", 4, 0.005, 0.001, 0.999),
    ("h100-fp8-tp4", "H100", "FP8", "FlashAttention-v3", 4, 0.02, 0.005, 0.995),
    ("h200-bf16-tp8", "H200", "BF16", "FlashAttention-v3", 8, 0.008, 0.002, 0.998),
    ("gaudi2-bf16-tp1", "Gaudi2", "BF16", "PagedAttention", 1, 0.003, 0.0008, 0.9993),
    ("gaudi3-fp8-tp4", "Gaudi3", "FP8", "PagedAttention", 4, 0.025, 0.006, 0.994),
)


def builtin_profiles() -> list[HardwareProfile]:
    return [
        HardwareProfile(
            name,
            gpu,
            precision,
            attention,
            tp_degree,
            ranges=ranges_up_to({"max_abs_diff": most, "mean_abs_diff": mean, "cosine_sim": cosine}),
            metadata={"basis": "third-party, unmeasured", "source": _SOURCE, "note": _NOTE},
        )
        for name, gpu, precision, attention, tp_degree, most, mean, cosine in _ROWS
    ]

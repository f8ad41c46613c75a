"""PyTorch as it looks with a GPU. It computes on the CPU, and refuses what its CUDA and ROCm builds refuse.

The rules are those of aten/src/ATen/native/cuda: Blas.cpp, ScaledBlas.cpp, GroupedBlas.cpp, GroupMMCommon.cuh
and int4mm.cu, and of sparse/cuda/cuSPARSELtOps.cpp. A refusal is a RuntimeError. What the real one lets
through, to crash or to misread its operands, is an AssertionError.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from gemmcheck.formats.arrays import as_array, as_torch
from gemmcheck.kernels.backends import TorchBackend

torch = pytest.importorskip("torch")
MI355X = {"name": "AMD Instinct MI355X", "gcnArchName": "gfx950:sramecc+:xnack-", "major": 9, "minor": 5}
MI250X = {"name": "AMD Instinct MI250X", "gcnArchName": "gfx90a", "major": 9, "minor": 0}
H100 = {"name": "NVIDIA H100", "gcnArchName": "NVIDIA H100", "major": 9, "minor": 0}
B200 = {"name": "NVIDIA B200", "gcnArchName": "NVIDIA B200", "major": 10, "minor": 0}
HALVES, FP4, E8M0 = (torch.bfloat16, torch.float16), torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
META = torch._meta_registrations


def backend_of(gpu=None, **replaced):
    """The real PyTorch on the CPU, or else one with that GPU. `replaced` are functions of its own."""
    backend = TorchBackend(Pretended(gpu, **replaced))
    if gpu:
        backend.put = lambda array: as_torch(array).clone()
    return backend


class Pretended:
    """The nth timed launch takes n ms."""

    def __init__(self, gpu=None, **replaced):
        amd, clock = bool(gpu) and gpu["gcnArchName"].startswith("gfx"), iter(range(1, 99))
        event = SimpleNamespace(record=lambda: None, elapsed_time=lambda end: next(clock))
        self.library = Library(gpu, amd) if gpu else None
        self.version = SimpleNamespace(hip="7.1" if amd else None, cuda=None if amd else "13.0")
        preferred = gpu and self.library.preferred_blas_library
        cuda = SimpleNamespace(matmul=SimpleNamespace(), preferred_blas_library=preferred)
        self.backends = SimpleNamespace(cuda=cuda)
        self.cuda = SimpleNamespace(
            is_available=lambda: bool(gpu),
            current_device=lambda: 0,
            get_device_properties=lambda index: SimpleNamespace(**gpu),
            synchronize=lambda: None,
            _sleep=lambda cycles: None,
            Event=lambda enable_timing: event,
        )
        vars(self).update(replaced)

    def __getattr__(self, name):
        return getattr(self.library if hasattr(self.library, name) else torch, name)


def refuse_unless(condition, message):
    if not condition:
        raise RuntimeError(message)


class Library:
    """The calls that differ on a GPU. `calls` holds what reached the vendor's library."""

    def __init__(self, gpu, amd):
        self.gpu, self.amd, self.calls, self.blas = gpu, amd, [], "cublas"
        enums = {name: getattr(torch.nn.functional, name) for name in ("ScalingType", "SwizzleType")}
        self.nn = SimpleNamespace(functional=SimpleNamespace(scaled_mm=self.mxfp4_mm, **enums))

    def preferred_blas_library(self, backend=None):
        self.blas = backend or self.blas
        return self.blas

    def addmm(self, addend, left, right, out, alpha=1, beta=1, activation=lambda x: x):
        is_fused = (
            (beta, addend.shape) == (1, right.shape[1:])
            and (addend.is_contiguous() and out.is_contiguous())
            and min(*left.shape, *right.shape) > 1
        )
        self.calls.append("epilogue" if is_fused else "plain")
        sums = torch.addmm(addend.double(), left.double(), right.double(), alpha=alpha, beta=beta)
        return out.copy_(activation(sums if is_fused else sums.to(out.dtype)))

    def _addmm_activation(self, *operands, use_gelu, **keywords):
        gelu = partial(torch.nn.functional.gelu, approximate="tanh")
        return self.addmm(*operands, activation=gelu if use_gelu else torch.relu, **keywords)

    def _int_mm(self, left, right, out):
        refuse_unless(len(left) > 16, "too few rows")
        refuse_unless(all(size and size % 8 == 0 for size in right.shape), "no multiples of 8")
        refuse_unless(out.is_contiguous(), "the result is not contiguous")
        return torch._int_mm(left, right, out=out)

    def _scaled_mm(self, left, right, left_scale, right_scale, *, out, out_dtype, bias, use_fast_accum):
        META._check_scaled_mm_sizes(left, right, left_scale, right_scale)
        refuse_unless(self.gpu is not MI250X, "no fp8 before MI300")
        refuse_unless((left.stride(1), right.stride(0), out.stride(1)) == (1, 1, 1), "only layout TN")
        lengths = (*right.shape, left.stride(0), right.stride(1), out.stride(0))
        refuse_unless(not any(length % 16 for length in lengths), "no multiples of 16")
        refuse_unless(self.amd or {left.dtype, right.dtype} != {torch.float8_e5m2}, "two e5m2 matrices")
        refuse_unless(not (use_fast_accum and left.dtype == FP4), "no fast accumulation of FP4")
        if bias is not None:
            wanted = [out.dtype] if out.dtype.itemsize > 1 else HALVES
            refuse_unless(bias.dtype in HALVES and bias.dtype in wanted, "a bias of the wrong type")
        self.calls.append("fast" if use_fast_accum else "promoted")
        if left_scale.dtype == torch.float32:
            if self.amd and left_scale.numel() * right_scale.numel() > 1:
                types = (right.dtype, out.dtype)
                refuse_unless(types == (torch.float8_e4m3fn, torch.bfloat16), "row-wise: only e4m3 to bf16")
            return torch._scaled_mm(left, right, left_scale, right_scale, bias, out_dtype=out_dtype, out=out)
        if self.amd:
            refuse_unless(self.gpu is MI355X and left_scale.dtype == E8M0, "only MX, and only on gfx950")
            refuse_unless(len(left) % 16 == as_array(left).shape[1] % 128 == 0, "no multiples of 16 and 128")
            refuse_unless(out.dtype in HALVES, "block scaling gives only bf16 or f16")
            refuse_unless(bias is None, "hipBLASLt has no MX kernel with a bias")
        else:
            refuse_unless(self.gpu is B200, "cuBLASLt has no block scales before Blackwell")
            refuse_unless((left.dtype == FP4) != (left_scale.dtype == E8M0), "invalid scaling configuration")
        product = self.block_scaled(left, right, left_scale, right_scale)
        return out.copy_(product if bias is None else product + bias)

    def mxfp4_mm(self, left, right, left_scale, left_recipe, right_scale, right_recipe, *swizzles):
        names = self.nn.functional
        refuse_unless(self.gpu is B200, "MXFP4 only on B200")
        refuse_unless({left_recipe, right_recipe} == {names.ScalingType.BlockWise1x32}, "another recipe")
        refuse_unless(swizzles == (names.SwizzleType.SWIZZLE_32_4_4,) * 2, "the scales must be swizzled")
        META._check_scaled_mm_sizes(left, right, left_scale, right_scale)
        assert (left.is_contiguous(), right.mT.is_contiguous()) == (True, True)
        return self.block_scaled(left, right, left_scale, right_scale).bfloat16()

    def block_scaled(self, left, right, left_scale, right_scale):
        left, right = (
            self.dequantised(as_array(left), left_scale),
            self.dequantised(as_array(right).T, right_scale),
        )
        return as_torch(self.accumulated(left, right.T))

    accumulated = staticmethod(np.matmul)

    def dequantised(self, values, scales):
        """As cuBLAS documents the order of scales, or row by row on ROCm."""
        block = 32 if scales.dtype == E8M0 else 16
        row, column = np.indices(values.shape)
        column, blocks = column // block, values.shape[1] // block
        tile = row // 128 * -(-blocks // 4) + column // 4
        swizzled = tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
        place = row * blocks + column if self.amd else swizzled
        return values.astype(float) * as_array(scales).astype(float)[place]

    def _grouped_mm(self, a, b, offs):
        if a.dtype == torch.bfloat16:
            self.assert_aligned(a, b, offs)
        return torch._grouped_mm(a, b, offs)

    def assert_aligned(self, a, b, offs):
        """CUTLASS's kernel asserts that each group but the last is whole 16s of bytes long."""
        cut = {(2, 3): [(a, 0)], (3, 2): [(b, 1)], (2, 2): [(a, 1), (b, 0)]}[a.ndim, b.ndim]
        steps = [x.stride(axis) * x.itemsize for x, axis in cut] + [2] * (a.ndim == 3)
        assert self.amd or not any((offs[:-1] * step % 16).any() for step in steps)

    def _scaled_grouped_mm(self, a, b, a_scale, b_scale, offs, out_dtype, use_fast_accum):
        """MX scales are swizzled group by group."""
        META._meta_grouped_mm_common(a, b, a_scale, b_scale, offs, out_dtype=out_dtype)
        refuse_unless(not any(size % 16 for size in (a.shape[-1], *b.shape[-2:])), "no multiples of 16")
        refuse_unless(self.gpu in (H100, B200), "ROCm takes only e4m3fnuz")
        self.assert_aligned(a, b, offs)
        a, b, spans = a.float(), b.float(), [*map(slice, [0, *offs], offs)]
        if a_scale.dtype == E8M0:
            refuse_unless(self.gpu is B200, "no block scales before Blackwell")
            rest = a_scale.ravel()
            for group, span in enumerate(spans):
                a[span] = torch.from_numpy(self.dequantised(a[span].numpy(), rest))
                b[group] = torch.from_numpy(self.dequantised(b[group].T.numpy(), b_scale[group]).T)
                rest = rest[-(-len(a[span]) // 128) * 128 * a_scale.shape[1] :]
        elif a.ndim == b.ndim:
            a_scale, b_scale = a_scale.view(len(offs), -1, 1), b_scale.view(len(offs), 1, -1)
            return (torch.stack([a[:, span] @ b[span] for span in spans]) * a_scale * b_scale).to(out_dtype)
        else:
            a, b = a * a_scale[..., None], b * b_scale[..., None, :]
        return torch._grouped_mm(a, b, offs).to(out_dtype)

    def _convert_weight_to_int4pack(self, pairs, tiles):
        refuse_unless(pairs.dtype == torch.uint8 and pairs.is_contiguous(), "not contiguous bytes")
        refuse_unless(tiles in (2, 4, 8) and pairs.shape[1] % (8 * tiles) == 0, "k does not fill the tiles")
        assert not self.amd or -(-len(pairs) // 8) % 2 == 0  # it allocates tiles of 8, and writes 16
        return torch.stack([pairs >> 4, pairs & 15], -1).flatten(1)

    def _weight_int4pack_mm(self, x, codes, group, scales):
        refuse_unless(x.dtype == torch.bfloat16 and x.is_contiguous(), "not contiguous bf16")
        refuse_unless(group in (32, 64, 128, 256), "another group")
        shape = (x.shape[1] // group, -(-len(codes) // 8) * 8, 2)
        refuse_unless((scales.dtype, scales.shape) == (x.dtype, shape), "scales of another shape")
        assert scales.is_contiguous()
        scale, offset = scales.float().repeat_interleave(group, 0).unbind(-1)
        weights = ((codes.T - 8.0) * scale + offset).bfloat16()  # one fused multiply-add
        return (x.float() @ weights.float()).bfloat16()

    def _cslt_compress(self, dense):
        assert dense.is_contiguous()
        assert dense.dtype != torch.float32  # which is 1:2
        assert np.count_nonzero(as_array(dense).reshape(-1, 4), axis=1).max() == 2
        return dense

    def _cslt_sparse_mm(self, sparse, dense, bias=None, out_dtype=None):
        like = META.meta__cslt_sparse_mm(sparse, dense, bias, out_dtype=out_dtype)
        assert dense.is_contiguous() or dense.mT.is_contiguous()  # it looks at no stride
        assert bias is None or bias.dtype == like.dtype  # nor at the bias's type
        return like.copy_(sparse.double() @ dense.double() + (0 if bias is None else bias[:, None]))

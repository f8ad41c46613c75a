"""Products in float64, which take anything: on NumPy's BLAS, or on a PyTorch device."""

import numpy as np

from gemmcheck.exact.blocks import Scratch, pieces
from gemmcheck.exact.engines.engine import Block
from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import in_threads


class Float64:
    name = "float64"

    def __init__(self) -> None:
        self._scratch = Scratch()

    def takes(self, a: Block, b: Block) -> bool:
        return True

    def add(self, a: Block, b: Block, sums: Floats) -> None:
        partial = self._scratch.shaped(sums.shape)
        self._multiply(a.values, b.values.swapaxes(1, 2), partial)
        in_threads(lambda rows: np.add(sums[:, rows], partial[:, rows], out=sums[:, rows]), pieces(sums.shape))

    def _multiply(self, left: Floats, right: Floats, out: Floats) -> None:
        np.matmul(left, right, out=out)


class Torch(Float64):
    name = "torch"

    def __init__(self, device: str = "cuda") -> None:
        """PyTorch calls a ROCm GPU `cuda` too."""
        super().__init__()
        self._device = device

    def _multiply(self, left: Floats, right: Floats, out: Floats) -> None:
        import torch

        try:
            x, y = (torch.from_numpy(side).to(self._device) for side in (left, right))
            torch.from_numpy(out).copy_(x @ y)
        except torch.OutOfMemoryError:  # the kernels under test come first
            super()._multiply(left, right, out)

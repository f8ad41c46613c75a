"""Products in float64, which take anything: on NumPy's BLAS, or on a PyTorch device."""

import warnings

import numpy as np

from gemmcheck.exact.blocks import Scratch, pieces
from gemmcheck.exact.engines.engine import A, B, Engine, Piece
from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import in_threads
from gemmcheck.operation.operand import Operand


class Float64(Engine):
    name = "float64"

    def __init__(self) -> None:
        super().__init__()
        self._scratch, self._partial = (Scratch(), Scratch()), Scratch()

    def begin(self, a: Operand, b: Operand) -> None:
        self._blocks = self._scratch[A].shaped(a.values.shape), self._scratch[B].shaped(b.values.shape)

    def room(self, side: int, rows: slice, shape: tuple[int, ...]) -> Floats:
        return self._blocks[side][:, rows]

    def put(self, piece: Piece) -> bool:
        return True

    def add(self, sums: Floats) -> None:
        partial = self._partial.shaped(sums.shape)
        self._multiply(self._blocks[A], self._blocks[B].swapaxes(1, 2), partial)
        in_threads(
            lambda rows: np.add(sums[:, rows], partial[:, rows], out=sums[:, rows]), pieces(sums.shape)
        )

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

        if self.name == Torch.name:
            try:
                x, y = (torch.from_numpy(side).to(self._device) for side in (left, right))
                torch.from_numpy(out).copy_(x @ y)
                return
            except RuntimeError as error:  # the kernels under test may have filled its memory
                warnings.warn(f"the GPU could not multiply, so the host will: {error}", stacklevel=1)
                self.name = Float64.name
        super()._multiply(left, right, out)

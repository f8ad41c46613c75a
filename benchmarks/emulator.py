"""Print the emulator's multiply-adds per CPU second for each rule: python benchmarks/emulator.py"""

import time
from functools import partial

import numpy as np

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.matrix_units.emulation import accumulate, accumulate_pairs
from gemmcheck.matrix_units.model import UnitModel

# A model, its element format, and its scale format and block if it has scales.
CASES = [
    (UnitModel("T", 4, 23), "f16", None, None),
    (UnitModel("T", 8, 25), "tf32", None, None),
    (UnitModel("T", 16, 25), "bf16", None, None),
    (UnitModel("T", 32, 13, 13), "e4m3", None, None),
    (UnitModel("T", 32, 13, 13, 128), "e4m3", None, None),
    (UnitModel("T", 32, 13, 13, 128), "e4m3", "f32", 128),
    (UnitModel("T", 32, 25), "e4m3", "e8m0", 32),
    (UnitModel("H", 32, 25), "e4m3", None, None),
    (UnitModel("G", 64, 35), "e2m1", "e4m3", 16),
    (UnitModel("D", 4), "tf32", None, None),
    (UnitModel("D", 8), "bf16", None, None),
    (UnitModel("D8", 16), "e4m3fnuz", None, None),
    (UnitModel("P", 2), "bf16", None, None),
    (UnitModel("P", 4), "f16", None, None),
    (UnitModel("X", 1), "f32", None, None),
    (UnitModel("X", 4), "f16", None, None),
]
WHOLE, PAIRS = (128, 2048), (64, 65536)  # rows and k


def rate(function, shape, model, element, scale, block):
    """The best of three calls, in multiply-adds per CPU second. The first call also compiles."""
    rows, k = shape
    rng = np.random.default_rng(0)
    fmt = FORMATS[element]
    a, b = rng.standard_normal((2, rows, k), np.float32).astype(fmt.dtype).astype(np.float64)
    call = partial(function, a, b, model, fmt, fmt)
    if scale:
        a_scale, b_scale = 2.0 ** rng.integers(-3, 4, (2, rows, k // block))
        call = partial(call, a_scale=a_scale, b_scale=b_scale, scale_format=FORMATS[scale], block=block)
    rates = []
    for _ in range(3):
        start = time.thread_time()
        outputs = call().size
        rates.append(outputs * k / (time.thread_time() - start))
    return max(rates)


def main():
    print("Millions of multiply-adds per CPU second, on one core.")
    print(f"Whole: m = n = {WHOLE[0]}, k = {WHOLE[1]}. Pairs: {PAIRS[0]} dot products, k = {PAIRS[1]}.\n")
    print("| Model | Inputs | Whole | Pairs |\n|---|---|--:|--:|")
    for case in CASES:
        model, element, scale, block = case
        inputs = f"{element}, {scale} scale per {block}" if scale else element
        whole, pairs = rate(accumulate, WHOLE, *case), rate(accumulate_pairs, PAIRS, *case)
        print(f"| {model} | {inputs} | {whole / 1e6:.0f} | {pairs / 1e6:.0f} |")


if __name__ == "__main__":
    main()

"""Time the check of faulty outputs, diagnosis included: python benchmarks/diagnosis.py [--type mxfp4]"""

import argparse
import time
from collections.abc import Iterator

import numpy as np

from gemmcheck.exact.reference import reference_of
from gemmcheck.formats.catalog import FORMATS, Array, Floats
from gemmcheck.formats.rounding import encode, round_to
from gemmcheck.judge.judging import Judge
from gemmcheck.operation.keywords import operation_of
from gemmcheck.operation.operation import Operation
from gemmcheck.problems.recipes.random import draw, pick, stream

BF16 = FORMATS["bf16"]


def problem(type: str, side: int, k: int) -> Operation:
    """Both operands are row-major, so that a column of B is as costly to gather as it can be."""
    source, format = stream("diagnosis"), FORMATS["e2m1" if type == "mxfp4" else type]
    a, b = (draw("uniform", format, shape, source) for shape in ((side, k), (k, side)))
    if type != "mxfp4":
        return operation_of(a, b)
    scales = np.array([0.5, 1], FORMATS["e8m0"].dtype)
    a_scale, b_scale = (pick(scales, shape, source) for shape in ((side, k // 32), (k // 32, side)))
    return operation_of(a, b, a_scale=a_scale, b_scale=b_scale)


def outputs(operation: Operation, exact: Floats) -> Iterator[tuple[str, Array]]:
    noise = exact.std() * np.random.default_rng(0).standard_normal(exact.shape, np.float32)
    tile, corner = np.s_[256:384, 128:256], np.s_[-44:, -64:]

    def share(start: int, stop: int) -> Floats:
        a, b = (
            side.part(slice(1), slice(None), slice(start, stop)).dense()[0]
            for side in (operation.a, operation.b)
        )
        return np.asarray(a @ b.T)

    def spoilt(values: Floats, *regions: tuple[slice, slice]) -> Floats:
        values = values.copy()
        for region in regions:
            values[region] = noise[region]
        return values

    yield "none", exact
    yield "one element", spoilt(exact, np.s_[300:301, 7:8])
    yield "garbage in a tile", spoilt(exact, tile)
    yield "noise everywhere", exact + noise / 10
    yield "k = 1024-1055 missing", exact - share(1024, 1056)
    yield "3% too large", 1.03 * exact
    yield "rows swapped in pairs", exact[np.arange(len(exact)) ^ 1]
    yield "truncated", round_to(exact, BF16, "toward_zero")
    yield "truncated, and garbage in two tiles", spoilt(round_to(exact, BF16, "toward_zero"), tile, corner)
    yield "garbage in rows and columns", spoilt(exact, np.s_[:64, :], np.s_[:, -64:], np.s_[256:320, :-128])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", choices=["bf16", "f32", "e4m3", "mxfp4"], default="bf16")
    parser.add_argument("--side", type=int, default=4096, help="m and n; at least 512")
    parser.add_argument("-k", type=int, default=65536, help="at least 1056")
    arguments = parser.parse_args()
    operation = problem(arguments.type, arguments.side, arguments.k)
    reference = reference_of(operation.a, operation.b)
    judge = Judge(operation, reference=reference)
    judge.judge(encode(reference.sums[0], BF16))  # the limits are worked out once, for all outputs
    print("| Fault | CPU seconds | Causes |\n|---|--:|---|")
    for name, values in outputs(operation, reference.sums[0]):
        d = encode(values, BF16)
        start = time.process_time()
        result = judge.judge(d)
        seconds = time.process_time() - start
        print(f"| {name} | {seconds:.2f} | {', '.join(cause.kind for cause in result.causes)} |", flush=True)


if __name__ == "__main__":
    main()

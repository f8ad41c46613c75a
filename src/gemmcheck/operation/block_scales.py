"""The scale that a kernel gives a block of its output, from the block's largest magnitude."""

import math

import numpy as np

from gemmcheck.formats.catalog import Floats, Format
from gemmcheck.operation.function import Bounds
from gemmcheck.resident.places import array_of


def block_scale(amax: Floats, elements: Format, scales: Format) -> Floats:
    """The scale that takes `amax` to the elements' largest value; in E8M0, the next power of two up."""
    exact = amax / elements.largest
    if scales.kind != "scale":
        return exact
    return array_of(np.exp2(np.ceil(np.log2(exact.clip(scales.smallest_normal, scales.largest)))))


def block_scale_radius(centre: Floats, amax: Bounds, elements: Format, scales: Format) -> Floats:
    """An E8M0 scale may be as low as the OCP's rule has it. A block of zeros may have any scale up to 1."""
    low, high = np.maximum(amax.centre - amax.radius, 0.0), amax.centre + amax.radius
    least = block_scale(low, elements, scales)
    if scales.kind == "scale":
        least = np.minimum(least, np.exp2(np.floor(np.log2(low)) - math.floor(math.log2(elements.largest))))
    most = np.maximum(block_scale(high, elements, scales), np.where(low > 0, 0.0, 1.0))
    return array_of(np.maximum(centre - least, most - centre))

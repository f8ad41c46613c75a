"""Finding a product and its epilogue in any graph, so that all that is known of GEMMs applies to them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array, stored_format
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.graph import Constant, Matmul, Move, Node, Product, Step, is_step, step, walk
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.operation import Operation
from gemmcheck.operation.precision import QUANTISED_BITS
from gemmcheck.operation.scales import operand_of
from gemmcheck.resident.places import array_of, beside, place_of, workplace

_SHORTEST_BLOCK = 16
_COMMUTING = ("add", "multiply", "maximum", "minimum")


@dataclass(frozen=True)
class Chain:
    """A product, and the elementwise steps and rearrangements that take its elements to the output."""

    product: Matmul
    links: tuple[Step | Move, ...]

    def others(self) -> Iterator[Node]:
        """The inputs that its steps take from elsewhere."""
        for before, link in zip((self.product, *self.links), self.links, strict=False):
            yield from (node for node in link.inputs if node is not before)

    def operation(
        self, product: Product, factors: list[Array], bounds_of: Callable[[Node], Bounds]
    ) -> Operation:
        """The chain as an epilogue of this product times these factors."""
        shape = product.shape
        places = np.arange(math.prod(shape), like=workplace()).reshape(shape)
        kinds = {product.a.format.kind, product.b.format.kind}
        node: Node = step("to_float", product) if kinds == {"integer"} else product
        steps: list[tuple[Step, list[Constant]]] = []
        for before, link in zip((self.product, *self.links), self.links, strict=False):
            if isinstance(link, Move):
                places = link.apply(
                    places.reshape(-1, places.shape[-1]) if link.by_rows else places, fills=True
                )
                places = places.astype(np.intp).reshape(link.shape)
                continue
            others = [other for other in link.inputs if other is not before]
            constants = [_spread(other, link, bounds_of, places, shape) for other in others]
            if not steps and link.multiplies and constants[0].radius is None:
                factors = [*factors, constants[0].values]
            else:
                steps.append((link, constants))
        if factors:
            alpha = np.broadcast_to(reduce(np.multiply, factors), shape)
            node = step("scale", node, Constant("alpha", "the product's factor", alpha))
        for link, constants in steps:
            node = replace(link, inputs=(node, *constants))
        seen = shape[1:] if shape[0] == 1 else shape
        is_plain = places.shape[-2:] == shape[1:] and _is_in_order(places)
        return Operation(
            product, {"d": node}, places.shape if is_plain else seen, layout=None if is_plain else places
        )


def chains_to(root: Node) -> Iterator[Chain]:
    """Each way in which a product's elements reach the root one for one."""
    waiting: list[tuple[Node, tuple[Step | Move, ...]]] = [(root, ())]
    seen = set()
    while waiting:
        node, links = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, Matmul):
            yield Chain(node, links)
        elif isinstance(node, Move) and is_rearrangement(node):
            waiting.append((node.inputs[0], (node, *links)))
        elif (
            isinstance(node, Step) and not node.function.of_rows and len(set(node.inputs)) == len(node.inputs)
        ):
            leading = node.inputs if is_step(node, *_COMMUTING) else node.inputs[:1]
            waiting += [(other, (node, *links)) for other in reversed(leading) if other.shape == node.shape]


def only_chain(root: Node) -> Chain | None:
    """The graph's chain, if it has a single product, and reads that product's elements once."""
    chain = next(chains_to(root), None)
    if chain is None or any(isinstance(x, Matmul) for x in walk([*chain.others(), *chain.product.inputs])):
        return None
    return chain


def stored_product(node: Matmul) -> tuple[Product, list[Array]] | None:
    """The product of stored operands, with its factors; None unless both are data, or data times scales."""
    sides = [_stored_operand(side) for side in node.inputs]
    if sides[0] is None or sides[1] is None:
        return None
    (a, a_factor), (b, b_factor) = sides[0], sides[1]
    if a.format.kind == b.format.kind == "integer" and node.formats[0].kind != "integer":
        return None  # they were scaled first, so their sum is not exact
    if node.formats[0].kind == "integer" and max(a.format.bits, b.format.bits) > QUANTISED_BITS:
        return None  # a GEMM takes such integers for floats
    factors = [x for x in (a_factor, None if b_factor is None else b_factor.mT) if x is not None]
    return Product(a, b), factors


def is_rearrangement(move: Move) -> bool:
    """Whether it holds each element of its only input exactly once."""
    size = math.prod(move.shape)
    if len(move.inputs) > 1 or move.sums_in or size != math.prod(move.inputs[0].shape):
        return False
    if move.by_rows:
        return True
    places = move.apply(np.arange(1.0, size + 1, like=workplace()).reshape(move.inputs[0].shape), fills=False)
    return bool(np.bincount(places.astype(np.intp).ravel(), minlength=size + 1)[1:].all())


def _is_in_order(places: Array) -> bool:
    return bool((np.diff(places.ravel()) == 1).all())


def _spread(
    node: Node, user: Step, bounds_of: Callable[[Node], Bounds], places: Array, shape: tuple[int, ...]
) -> Constant:
    """A step's input as a constant over the product's elements, which `places` has in the step's order."""

    def spread(values: Array) -> Array:
        values = np.broadcast_to(beside(places, values), places.shape)
        if _is_in_order(places):
            return values.reshape(shape)
        ordered = np.empty(places.size, like=place_of(places))
        ordered[places] = values
        return ordered.reshape(shape)

    centre, radius = bounds_of(node)
    # The roundings of a product of constants, such as beta · C, are among those of the linear steps.
    is_data = all(isinstance(x, Constant | Move) or is_step(x, "multiply") for x in walk([node]))
    source = user.source
    title = str(source) if source and source.role else f"the other operand of {source}"
    return Constant("constant", title, spread(centre), radius=None if is_data else spread(array_of(radius)))


def _stored_operand(node: Node) -> tuple[Operand, Array | None] | None:
    found = _elements_and_scales(node)
    if found is None or not (format := stored_format(found[0].dtype)) or format.kind == "scale":
        return None
    elements, scales = beside(workplace(), found[0]), found[1]
    try:
        return operand_of("a", elements, None if scales is None else _per_block(scales), elements.shape[:1])
    except InputError:
        return None


def _elements_and_scales(node: Node) -> tuple[Array, Array | None] | None:
    """Both have the node's shape."""
    if isinstance(node, Constant):
        return node.values, None
    is_moved = isinstance(node, Move) and len(node.inputs) == 1 and not node.sums_in
    if is_moved and isinstance(node, Move) and (found := _elements_and_scales(node.inputs[0])):
        arrays = [x.reshape(-1, x.shape[-1]) if node.by_rows else x for x in found if x is not None]
        moved = [
            node.apply(x.astype(np.float64), fills=True).reshape(node.shape).astype(x.dtype) for x in arrays
        ]
        return moved[0], moved[1] if len(moved) > 1 else None
    if isinstance(node, Step) and node.multiplies and len(node.constants) == 2:
        elements, scales = sorted((x.values for x in node.constants), key=lambda x: (-x.size, x.itemsize))
        format = stored_format(elements.dtype)
        if format and format.bits <= QUANTISED_BITS and elements.shape == node.shape:
            return elements, np.broadcast_to(scales, node.shape)
    return None


def _per_block(scales: Array) -> Array:
    """One of each run of equal scales along k. Raises InputError unless the runs are blocks."""
    k, codes = scales.shape[-1], scales.view(f"u{scales.itemsize}")
    changes = np.flatnonzero((codes[..., 1:] != codes[..., :-1]).any(axis=(0, 1))) + 1
    block = math.gcd(*changes.tolist()) or max(k, 1)
    if len(changes) and (block < _SHORTEST_BLOCK or block.bit_count() > 1):
        raise InputError("the scales form no blocks")
    return scales[..., ::block]

"""The graph of a gated activation given by keyword, whose output has half of the product's columns."""

from dataclasses import replace

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import without_repeats
from gemmcheck.formats.catalog import Array
from gemmcheck.matrix_units.compute import ComputeMode
from gemmcheck.operation.functions import GATED
from gemmcheck.operation.graph import Node, step
from gemmcheck.operation.keywords import Statement
from gemmcheck.operation.moves import constant, reshaped, sliced
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.precision import matmul
from gemmcheck.operation.source import Source
from gemmcheck.operation.terms import TERMS, terms_with


def gated_shape(statement: Statement) -> tuple[int, ...]:
    """That of D. Raises InputError if the columns don't halve."""
    *lead, n = statement.shape
    if n % 2:
        raise InputError(f"{statement.activation} needs as many up columns as gate columns, but b has {n}")
    return *lead, n // 2


def gated_graph(statement: Statement, mode: ComputeMode) -> Node:
    """D, in the user's shape."""
    product = statement.product
    if any(mode.multiplied(side.format).bits == 16 for side in (product.a, product.b)):
        statement = statement.with_scales_inside()  # where a kernel may dequantise first
    a, b = _operand("a", statement.product.a), _operand("b", statement.product.b)
    node: Node = matmul(a, b, source=_named("the product"))
    if product.a.format.kind == product.b.format.kind == "integer":
        node = step("to_float", node, source=_named("the product's conversion to float"))
    for name in (*statement.given("scale"), *statement.given("factor")):
        node = _times(node, statement, name)
    for addend in map(statement.addend, statement.given("addend")):
        node = step("add", node, _data(addend.values), source=_named(addend.title))
    return reshaped(gated(statement, node), gated_shape(statement))


def ungated(statement: Statement) -> Statement:
    """All that comes before the activation."""
    numbers = {name: x for name, x in statement.numbers.items() if name not in terms_with("output_factor")}
    return replace(statement, numbers=numbers, activation=None)


def gated(statement: Statement, node: Node) -> Node:
    """The activation and all that follows it, of [batch, m, n] values."""
    halved, function = replace(statement, shape=gated_shape(statement)), GATED[str(statement.activation)]
    gate, up = (sliced(node, -1, part) for part in (slice(halved.shape[-1]), slice(halved.shape[-1], None)))
    node = step("multiply", step(function, gate, source=_named(function)), up, source=_named("gate · up"))
    for name in statement.given("output_factor"):
        node = _times(node, halved, name)
    return node


def _operand(name: str, operand: Operand) -> Node:
    elements, scales = constant(operand.values), operand.spread_scales()
    if scales is None:
        return elements
    return step("multiply", elements, constant(scales), source=_named(TERMS[f"{name}_scale"].title))


def _times(node: Node, statement: Statement, name: str) -> Node:
    factor = statement.multiplier(name, TERMS[name].title, statement.product_of([name]))
    return step("multiply", node, _data(factor.values), source=_named(factor.title))


def _data(values: Array) -> Node:
    return constant(without_repeats(values))


def _named(words: str) -> Source:
    return Source(words, call=words)

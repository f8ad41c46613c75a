"""The graph of each of a GEMM's outputs, on top of its parts' values before the activation."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import FORMATS, Array, Format, format_of
from gemmcheck.operation.gemm import Gemm
from gemmcheck.operation.graph import Move, Node, step
from gemmcheck.operation.members import as_members
from gemmcheck.operation.moves import constant, joined, reshaped, transposed
from gemmcheck.operation.precision import held
from gemmcheck.operation.scales import block_length, broadcasts_to
from gemmcheck.operation.source import named
from gemmcheck.resident.places import place_of, workplace

Tensors = Mapping[str, Array]
OF_INPUTS = ("a_sum", "b_sum")  # outputs that no product goes into


def as_output(name: str, value: object) -> Array:
    """An output as an array. E8M0 scales travel as bytes, and a Python number was a kernel's f32."""
    array = np.asarray(value, np.float32) if type(value) is float else as_array(value)
    return array.view(FORMATS["e8m0"].dtype) if "block_scale" in name and array.dtype == np.uint8 else array


def as_outputs(given: Mapping[str, object]) -> dict[str, Array]:
    """Each output, and each member of a list of them, as an array under its own name."""
    return {name: as_output(name, value) for name, value in as_members(given).items()}


def is_epilogue(gemm: Gemm, name: str, outputs: Tensors) -> bool:
    """Whether each of the output's elements comes from one element of one part's product."""
    is_plain = not (gemm.whole.is_gated or gemm.sums_slots or "d_block_scale" in outputs)
    return name == "aux" or (name == "d" and is_plain)


def require_outputs_fit(gemm: Gemm, outputs: Tensors) -> None:
    """Raises InputError for an output whose shape or type the GEMM cannot give."""
    for name, array in outputs.items():
        kind, whole = format_of(array.dtype).kind, gemm.whole
        if name != "d" and (gemm.sums_slots or (whole.is_complex and name != "aux")):
            raise InputError(
                f"a {'sum over experts' if gemm.sums_slots else 'complex product'} has no {name}"
            )
        if (kind == "scale" and name != "d_block_scale") or (kind == "complex") != whole.is_complex:
            numbers = "complex" if whole.is_complex else "real"
            raise InputError(f"{name} cannot be {array.dtype}, since a @ b is {numbers}")
        _require_shape(gemm, name, array.shape)
    if (scales := outputs.get("d_block_scale")) is not None and format_of(scales.dtype).kind == "integer":
        raise InputError(f"d_block_scale must be floating point, not {scales.dtype}; state its format (e8m0)")


def output_node(gemm: Gemm, name: str, before: Sequence[Node], outputs: Tensors, gap: Node) -> Node:
    """An output before its last rounding, with its elements in the user's order.

    `before` has each part's values before the activation. Of `outputs`, only shapes and types are read,
    and the values of `d_block_scale`. `gap` stands wherever no part does.
    """
    if name in OF_INPUTS:
        sides = [getattr(part.statement.product, name[0]) for part in gemm.parts]
        return joined([step("sum", constant(x.dense()), source=named("the sum over k")) for x in sides], 0)
    if name == "aux":
        return _assembled(gemm, before, gemm.whole.product.shape[2], gap)
    statements, columns = [part.statement for part in gemm.parts], gemm.output_shape[-1]
    nodes = [statement.activated(node) for statement, node in zip(statements, before, strict=True)]
    if name == "amax":
        magnitudes = step("abs", _assembled(gemm, nodes, columns), source=named("the magnitude"))
        return _largest(reshaped(_largest(magnitudes), (1, 1, math.prod(gemm.layout))))
    if gemm.sums_slots:
        return _summed_over_slots(gemm, nodes, format_of(outputs["d"].dtype))
    nodes = [statement.finished(node) for statement, node in zip(statements, nodes, strict=True)]
    if name == "bias_grad":
        whole = reshaped(_assembled(gemm, nodes, columns), gemm.output_shape)
        return _summed_to(whole, _gradient_shape(gemm.output_shape, outputs[name].shape))
    whole = _assembled(gemm, nodes, columns, gap)
    return _block_quantised(gemm, name, whole, outputs) if "d_block_scale" in outputs else whole


def from_stored_d(name: str, outputs: Tensors) -> Node:
    """`amax` or `bias_grad`, were it taken from the kernel's own D after its rounding."""
    d = constant(outputs["d"].astype(np.float64))
    if name == "bias_grad":
        return _summed_to(d, _gradient_shape(d.shape, outputs[name].shape))
    return constant(np.abs(d.values).max(initial=0.0))


def _require_shape(gemm: Gemm, name: str, shape: tuple[int, ...]) -> None:
    d, whole = gemm.output_shape, gemm.whole
    if name == "bias_grad":
        _gradient_shape(d, shape)
    elif name == "d_block_scale":
        _blocks(d, shape)
    elif name in OF_INPUTS:
        if not gemm.is_dense and any(part.steps == slice(None) for part in gemm.parts):
            raise InputError(f"{name} is an output of a dense product, or of groups along k")
        *batches, m, n = whole.shape
        vector = (*batches, m, 1) if name == "a_sum" else (*batches, 1, n)
        if shape not in (vector, (*batches, m if name == "a_sum" else n)):
            raise InputError(f"{name} is {list(shape)}, but must be {list(vector)}")
    elif name == "amax":
        if math.prod(shape) != 1:
            raise InputError(f"amax is {list(shape)}, but must be one number")
    elif shape != (wanted := d if name == "d" else (*gemm.lead, whole.shape[-1])):
        what = f"{whole.activation} of a @ b" if whole.is_gated and name == "d" else "a @ b"
        raise InputError(f"{name} is {list(shape)}, but {what} is {list(wanted)}")


def _assembled(gemm: Gemm, nodes: Sequence[Node], columns: int, gap: Node | None = None) -> Node:
    """The parts' nodes in their places. What is between them is `gap`, or else zero."""
    if gemm.is_dense:
        return nodes[0]
    shape = (*gemm.layout, columns)
    has_gaps = sum(math.prod(node.shape) for node in nodes) < math.prod(shape)

    def placed(gaps: Array, *parts: Array, fills: bool) -> Array:
        whole = np.full(shape, gaps, np.float64, like=place_of(gaps))
        for part, values in zip(gemm.parts, parts, strict=True):
            whole[part.place] = values[0]
        return whole

    return Move(placed, (gap if gap and has_gaps else constant(0.0), *nodes), shape)


def _summed_over_slots(gemm: Gemm, nodes: Sequence[Node], format: Format) -> Node:
    """Kernels round each expert's share to D's type, and add the shares in that type, in any order.

    Marlin's also rounds the product and its weight to a 16-bit D's type before it multiplies them.
    """
    (tokens, topk), columns = gemm.lead, gemm.output_shape[-1]

    def added(*parts: Array, fills: bool) -> Array:
        total = np.zeros((1, tokens, columns), like=workplace())
        for part, values in zip(gemm.parts, parts, strict=True):
            rows, slots = np.divmod(np.asarray(part.place[1]), topk)
            # A token can name one expert twice, but not in one slot.
            for own in [slots == slot for slot in np.unique(slots)] if 0 in np.diff(rows) else [slice(None)]:
                total[0, rows[own]] += values[0, own]
        return total

    narrow, pairs = format if format.bits == 16 else None, zip(gemm.parts, nodes, strict=True)
    weighted = (part.statement.finished(node, weighed_in=narrow) for part, node in pairs)
    shares = tuple(held(node, format, named("an expert's share")) for node in weighted)
    return Move(added, shares, (1, tokens, columns), sums_in=format, source=named("the sum over experts"))


def _largest(node: Node) -> Node:
    return (
        step("max", node, source=named("the maximum"))
        if node.shape[-1]
        else constant(np.zeros((*node.shape[:-1], 1)))
    )


def _gradient_shape(d: tuple[int, ...], given: tuple[int, ...]) -> tuple[int, ...]:
    """The given shape with as many axes as D. A bare vector runs along whichever of m and n it fits."""
    m, n = d[-2:]
    if given == (m,) == (n,) and m > 1:
        raise InputError(f"bias_grad could run along m or n; give it as [{m}, 1] or [1, {n}]")
    shape = (m, 1) if given == (m,) else given
    if not broadcasts_to(shape, d):
        raise InputError(f"bias_grad is {list(given)}, which doesn't broadcast to D, {list(d)}")
    return (1,) * (len(d) - len(shape)) + shape


def _summed_to(node: Node, shape: tuple[int, ...]) -> Node:
    summed = [axis for axis, length in enumerate(shape) if length != node.shape[axis]]
    order = [*(axis for axis in range(len(shape)) if axis not in summed), *summed]
    rows = reshaped(transposed(node, order), (1, math.prod(shape), math.prod(node.shape[x] for x in summed)))
    return step("sum", rows, source=named("the sum of the gradients"))


def _blocks(d: tuple[int, ...], scales: tuple[int, ...]) -> tuple[int, int]:
    """The axis of D along which elements share a scale, and how many do."""
    for axis in (-1, -2) if len(scales) == len(d) else ():
        if np.delete(d, axis).tolist() == np.delete(scales, axis).tolist():
            block = block_length(d[axis], scales[axis])
            if block and (block > 1 or d[axis] <= 1):
                return axis, block
    forms = "[m, n/block] or [m/block, n], with block a power of two, unpadded and unswizzled"
    raise InputError(f"d_block_scale is {list(scales)}, which does not tile D, {list(d)}; give {forms}")


def _block_quantised(gemm: Gemm, name: str, whole: Node, outputs: Tensors) -> Node:
    """The scales from their blocks' maxima, or the elements from the kernel's own scales."""
    scales, d = outputs["d_block_scale"], gemm.output_shape
    axis, block = _blocks(d, scales.shape)
    # Many kernels quantise what they would otherwise have stored.
    whole = held(reshaped(whole, d), FORMATS["bf16"], named("the value that is quantised"))
    if name == "d":
        own = scales.astype(np.float64).repeat(block, axis).take(np.arange(d[axis]), axis)
        factor = np.divide(1, own, out=np.zeros(d, like=place_of(own)), where=own != 0)
        return step("multiply", whole, constant(factor), source=named("the division by d_block_scale"))
    along = whole if axis == -1 else transposed(whole)
    *lead, length = along.shape
    padding = constant(np.zeros((*lead, scales.shape[axis] * block - length)))
    blocks = reshaped(joined([along, padding], -1), (*lead, scales.shape[axis], block))
    amax = reshaped(_largest(step("abs", blocks, source=named("the magnitude"))), blocks.shape[:-1])
    formats = format_of(outputs["d"].dtype), format_of(scales.dtype)
    node = step("block_scale", amax, parameters=formats, source=named("the block's scale"))
    return node if axis == -1 else transposed(node)

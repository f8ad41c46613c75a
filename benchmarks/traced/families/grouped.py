"""Grouped products, split along m, n or k. The references loop over the groups."""

from functools import partial
from itertools import pairwise

import torch

from benchmarks.traced import foreign
from benchmarks.traced.case import Case, changed
from benchmarks.traced.faults import k_faults
from benchmarks.traced.inputs import Random

GROUPS, SPLIT, SIDE, K = 4, 96, 48, 192


def grouped(t, x, w, ends, split):
    x, w, parts = x.to(t), w.to(t), [slice(*pair) for pair in pairwise([0, *ends])]
    if split == "m":
        return torch.cat([x[part] @ w[group].T for group, part in enumerate(parts)])
    if split == "n":
        return torch.cat([x[group] @ w[part].T for group, part in enumerate(parts)], 1)
    return torch.stack([x[:, part] @ w[:, part].T for part in parts])


def _case(inputs: Random, split: str) -> Case:
    if split == "m":
        x, w = inputs.activations(SPLIT, K), inputs.weights(GROUPS * SIDE, K).view(GROUPS, SIDE, K)
    elif split == "n":
        x, w = inputs.activations(GROUPS * 24, K).view(GROUPS, 24, K), inputs.weights(SPLIT, K)
    else:
        x, w = inputs.activations(SIDE, K), inputs.weights(SIDE, K)
    total = K if split == "k" else SPLIT
    first, second = sorted(inputs.rng.sample(range(8, total - 8, 8), 2))
    ends = [first, second, second, total]  # the third group is empty
    offsets = torch.tensor(ends, dtype=torch.int32)
    fused = {"_grouped_mm": lambda: torch._grouped_mm(x, w.mT, offsets)}
    if split == "m" and x.dtype != torch.float16:
        sizes = offsets.diff(prepend=offsets.new_zeros(1))
        fused["Pallas gmm"] = partial(foreign.gmm, x, w.mT, sizes)
        fused["JAX ragged_dot"] = partial(foreign.ragged_dot, x, w.mT, sizes)
    misplaced = "k_range" if split == "k" else "permutation"
    faults = [
        *k_faults("the products", x=x),
        changed("a boundary one late", misplaced, ends=[first + 1, *ends[1:]]),
        changed("a boundary 8 early", misplaced, ends=[first - 8, *ends[1:]]),
        changed(
            "the empty group not skipped", f"{misplaced} permutation", ends=[first, second, total, total]
        ),
    ]
    if split != "k":
        name, stacked = ("w", w) if split == "m" else ("x", x)
        faults.append(changed("two groups swapped", "permutation", **{name: stacked[[1, 0, 2, 3]]}))
    return Case(grouped, {"x": x, "w": w, "ends": ends, "split": split}, x.dtype, fused, {}, faults)


VARIANTS = {f"split along {split}": partial(_case, split=split) for split in "mnk"}

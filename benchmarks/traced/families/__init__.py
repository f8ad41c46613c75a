"""Each module holds a family's references, its correct kernels, and the faults that are particular to it."""

from benchmarks.traced.families import attention, epilogue, gated, grouped, moe, quantised

FAMILIES = {
    family.__name__.rpartition(".")[2]: family.VARIANTS
    for family in (epilogue, gated, quantised, grouped, moe, attention)
}

"""Which source files each stage's result depends on. Snakemake does not notice edits to a package."""

from gemmcheck.provenance.digests import code_digest

_SHARED = ("errors.py", "jit.py", "provenance/*.py", "formats/*.py", "stages/cache.py", "stages/job.py")
_OPERATION = ("problems/problem.py", "problems/operand.py", "problems/operation.py", "problems/epilogue.py")
_DEVICES = ("devices/*.py", "devices/*.json", "matrix_units/*.py")
_KERNELS = (
    *_DEVICES,
    *_OPERATION,
    "problems/arithmetic.py",
    "problems/targeting.py",
    "exact/*.py",
    "kernels/**/*.py",
)
SOURCES = {
    "validate": (*_SHARED, *_DEVICES, "stages/devices.py"),
    "inputs": (
        *_SHARED,
        "problems/recipe*.py",
        "problems/recipes/*.py",
        "problems/problem.py",
        "problems/storage.py",
        "stages/inputs.py",
    ),
    "reference": (*_SHARED, *_OPERATION, "exact/**/*.py", "stages/reference.py"),
    "outputs": (*_SHARED, *_KERNELS, "stages/outputs.py"),
    "compare": (
        *_SHARED,
        *_KERNELS,
        "judge/**/*.py",
        "problems/type_names.py",
        "report/heat_map.py",
        "stages/compare.py",
        "stages/rows.py",
    ),
    "plan": (
        *_SHARED,
        "baselines/*.py",
        "report/*.*",
        "report/tracing/*.py",
        "report/templates/*",
        "stages/*.py",
    ),
}


def stage_code(stage: str) -> str:
    return code_digest(*SOURCES[stage])

"""A module that a stage uses but doesn't list could be edited without the stage being redone."""

import grimp
import pytest

from gemmcheck.bundle import PACKAGE
from gemmcheck.stages.sources import SOURCES

# Each stage's modules, and the stages whose records its own is named after.
STAGES = {
    "validate": (["devices"], []),
    "inputs": (["inputs"], []),
    "reference": (["reference"], ["inputs"]),
    "outputs": (["outputs"], ["inputs"]),
    "compare": (["compare"], ["inputs", "reference", "outputs"]),
    "plan": (["tables", "reports"], ["validate", "inputs", "reference", "outputs", "compare"]),
}
# These only lock, find and name files, and the names are in a job's settings already.
NAMING = {
    "stages.claims",
    "stages.supplied",
    "bundle",
    "problems.identity",
    "problems.type_names",
    "stages.layout",
    "stages.sources",
}


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("gemmcheck", exclude_type_checking_imports=True, cache_dir=None)


@pytest.mark.parametrize("stage", SOURCES)
def test_a_stage_lists_all_that_it_imports(imports, stage):
    modules, earlier = STAGES[stage]
    used = {f"gemmcheck.stages.{module}" for module in modules}
    used = used.union(*map(imports.find_upstream_modules, used))
    files = {
        path for name in (stage, *earlier) for pattern in SOURCES[name] for path in PACKAGE.glob(pattern)
    }
    listed = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__") for path in files
    }
    assert {module.removeprefix("gemmcheck.") for module in used} - listed - NAMING == set()

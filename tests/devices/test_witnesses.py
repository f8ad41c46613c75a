"""The library against the notes that it was written from, so that its prose is not its only witness."""

import json
import re
from fractions import Fraction

import pytest
import yaml

from gemmcheck.devices.audit.figures import figures_in
from gemmcheck.devices.audit.tracing import trace
from gemmcheck.devices.library import SHIPPED, find_device
from gemmcheck.devices.matrix import operands_of

# Each unit's kind and size, written down apart from the package's own table.
SCALES = {
    **{unit: ("byte", 1024**n) for n, p in enumerate("KMG", 1) for unit in (f"{p}B", f"{p}iB")},
    **{f"{p}{op}/s": ("op/s", 1000**n) for n, p in enumerate("GTP", 3) for op in ("FLOP", "OP")},
    **{"GB/s": ("GB/s", 1), "TB/s": ("GB/s", 1000), "MHz": ("MHz", 1), "GHz": ("MHz", 1000)},
    **{"MAC/cycle": ("op", 2), "FLOP/cycle": ("op", 1), "OP/cycle": ("op", 1), "byte/cycle": ("B/c", 1)},
    **{"GT/s": ("GT/s", 1), "Gb/s": ("GT/s", 1), "cycle": ("cycle", 1), "cycles": ("cycle", 1)},
    **{"bit": ("bit", 1), "bits": ("bit", 1), "byte": ("byte", 1), "bytes": ("byte", 1)},
    "K 32-bit registers": ("count", 1024),
}
# Figures that no fact states as its value: they stand in a quotation, or are another device's.
ELSEWHERE = re.compile(
    r"MFMA size|A100 FP.. rate|Hopper BF16 rate|File\.width|vector width|Subpartition\.Count"
)
ONE_EACH = re.compile(r"(Engine|Tensor Core)\.Count")
LEFT_OUT = {
    ("tenstorrent-npu-blackhole", 5.4),  # the source's own rounding of its rate per cycle
    *((f"aws-npu-trn{n}", 4) for n in (1, 2)),  # engines, which are listed one by one
}


@pytest.fixture(scope="module")
def facts(shared):
    text = (shared / "facts" / "devices.yaml").read_text(encoding="utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def amount(value, unit):
    kind, scale = SCALES.get(unit, ("count", 1))
    return kind, Fraction(str(value)) * scale


def numeric(device):
    sections = (rows for name, rows in device.items() if name != "formats" and isinstance(rows, list))
    return [
        row
        for rows in sections
        for row in rows
        if isinstance(row, dict) and type(row["value"]) in (int, float)
    ]


def agrees(figure, fact):
    if amount(figure.value, figure.unit) != amount(fact["value"], fact["unit"]):
        return False
    if not figure.rate or "precision" not in fact:
        return True
    modes = {"Measured": "Dense"}.get(fact.get("mode"), fact.get("mode", "Vector"))
    return (
        (fact["precision"] == "any" or figure.rate.precision in fact["precision"].replace("c", "").split("/"))
        and figure.rate.mode in modes
        and figure.rate.accumulator == fact.get("accumulate")
        and (figure.of_unit.lower() == fact["per"].lower() or figure.of_unit == "Tensix Core")
    )


def test_every_cited_figure_is_a_fact_from_that_source(facts):
    everyones = [fact for device in facts["devices"].values() for fact in numeric(device)]
    unwitnessed = []
    for stem, listed in facts["devices"].items():
        device = find_device(stem)
        for traced in trace(device.document, device.hierarchy)[0]:
            figure = traced.figure
            if not traced.sentence or figure.location[0] in ("MatrixUnits", "Approximations"):
                continue
            borrowed = ELSEWHERE.search(figure.name)
            cited = [
                f for f in (everyones if borrowed else numeric(listed)) if f["source"] in traced.citations
            ]
            shape = re.search(r"\d+x\d+x\d+", traced.sentence)
            spelt = shape[0] if shape else rf"\b{figure.value}\b"
            quoted = borrowed and any(re.search(spelt, fact["quote"]) for fact in cited)
            single = ONE_EACH.search(figure.name) and figure.value == 1
            if not (quoted or single or any(agrees(figure, fact) for fact in cited)):
                unwitnessed.append((stem, figure.name))
    assert unwitnessed == []


def test_every_fact_is_in_the_library(facts):
    assert len(facts["devices"]) == 19
    absent = []
    for stem, listed in facts["devices"].items():
        figures = list(figures_in(find_device(stem).document))
        for fact in numeric(listed):
            if (stem, fact["value"]) not in LEFT_OUT and not any(agrees(figure, fact) for figure in figures):
                absent.append((stem, fact["name"], fact["value"]))
    assert absent == []


def test_counts_and_memories_belong_to_the_units_that_the_facts_name(facts):
    for stem, listed in facts["devices"].items():
        hierarchy = find_device(stem).hierarchy
        for fact in listed["units"]:
            name = re.sub(r" \((active|enabled|maximum|S?FPU)\)|-v\d", "", fact["name"]).lower()
            for unit in (unit for key, unit in hierarchy.units.items() if key.lower() == name):
                parents = [
                    per.total for key, per in hierarchy.units.items() if key.lower() == fact["per"].lower()
                ]
                assert fact["value"] == (unit.total / parents[0] if parents else unit.count), (stem, name)
        for fact in listed["memories"]:
            for name, memory in hierarchy.memories.items():
                if fact["name"].lower() == f"{name.lower()} size" and fact["unit"].endswith("B"):
                    owner = next(key for key, unit in hierarchy.units.items() if name in unit.memories)
                    instances = hierarchy.instances(name) if fact["per"] == "chip" else 1
                    assert fact["per"].lower() in ("chip", owner.lower()), (stem, name)
                    assert amount(memory.size_kib * instances, "KiB") == amount(fact["value"], fact["unit"])


def test_sources_keep_their_grades_and_toolchains_their_versions(facts):
    known = {source["id"]: source for source in facts["sources"]}
    for stem, listed in facts["devices"].items():
        document = json.loads((SHIPPED / f"{stem}.json").read_bytes())
        for key in document["Sources"].keys() & known.keys():
            ours = [document["Sources"][key].get(field) for field in ("Kind", "SeenAs", "URL", "Commit")]
            assert ours == [known[key].get(field) for field in ("kind", "seen_as", "url", "commit")]
        versions = [tool["Version"] for tool in document.get("KernelModel", {}).get("Toolchains", ())]
        given = [fact["value"] for fact in listed["toolchain"] if fact["unit"] == "version"]
        assert " and ".join(versions) == "".join(given)


def test_formats_have_a_source(facts):
    """An fp8 flavour has to be named exactly. Other formats may also show in a rate of the device."""
    spellings = {"f64": "FP64", "f32": "FP32", "f16": "FP16", "i8": "INT8", "e2m1": "FP4"}
    spellings |= {
        "e2m3": "FP6",
        "e3m2": "FP6",
        "e4m3": r"E4M3(?!FNUZ| \(legacy)",
        "e5m2": r"E5M2(?!FNUZ| \(no)",
    }
    unsourced = set()
    for stem, listed in facts["devices"].items():
        rows = [fact for fact in listed.get("formats", ()) if fact["value"] is not False]
        named = [f"{fact['name']} {fact['value']}" for fact in rows if "maximum" not in fact["name"]]
        known = " ".join([*named, *(fact.get("precision", "") for fact in numeric(listed))])
        device = find_device(stem)
        names = device.document.get("Formats", ())
        unsourced |= {(device.key, n) for n in names if not re.search(spellings.get(n, n.upper()), known)}
    # The matrix-unit models are the source for these.
    assert unsourced == {("sm_120", "e4m3"), ("sm_120", "e5m2")}


HARDWARE = {
    "sm_80": "A100",
    "sm_89": "Ada",
    "sm_90": "H100",
    "sm_100": "B200",
    "sm_120": "sm_120",
    "gfx90a": "CDNA2|CDNA1–3",
    "gfx942": "CDNA3|CDNA1–3",
}
INPUTS = {"fp16": "f16", "fp32": "f32", "xf32": "tf32", "fp8": "e4m3", "fp8 fnuz": "e4m3fnuz"}
INPUT = re.compile(r"fp8 fnuz|\b(?:MX|NV)FP\d|\b(?:fp16|bf16|[tx]f32|fp32|e4m3|e5m2|fp8)")


def published_models(table, hardware):
    """(input, rule) for the table's rows about that hardware."""
    names = ""
    for row in table:
        names = names if row[0] == "same" else row[0]
        if re.search(hardware, names):
            if row[2].startswith("as B200"):
                native = [row for row in table if "mma.sync" not in row[0] and "MX" not in row[1]]
                yield from published_models([row for row in native if row[0] != names], "B200")
                continue
            for inputs, rule in zip(row[1].split(";"), row[2].split(";"), strict=True):
                rule = re.sub(r"scaled |L=| products", "", rule.strip())
                rule = re.sub(r", (\d+)$", r"(\1)", rule)
                yield from ((INPUTS.get(name, name.lower()), rule) for name in INPUT.findall(inputs))


@pytest.mark.parametrize("key", HARDWARE)
def test_the_models_are_the_published_ones(key, shared):
    page = (shared / "facts" / "matrix-units.md").read_text(encoding="utf-8")
    rows = page.split("## Parameters")[1].split("\n\n")[1].splitlines()[2:]
    table = [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]
    published = set(published_models(table, HARDWARE[key]))

    def spelling(model):
        return {"T": str(model).split(", ")[0], "H": "H"}.get(model.rule, f"{model.rule}({model.block})")

    device = find_device(key)
    ours = {(name, spelling(entry.model)) for entry in device.units for name in entry.inputs}
    assert published <= ours
    assert {rule for _, rule in ours} == {rule for _, rule in published}
    for entry in device.units:
        assert entry.operands <= operands_of(device.document["Formats"])
        assert (entry.model.promote_every == 128) == (entry.model.result_bits == 13)

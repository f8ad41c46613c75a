import pyarrow.parquet as pq
import pytest

from gemmcheck.devices.audit import Audit, audit
from gemmcheck.devices.audit.table import write_audit_table


@pytest.fixture
def run(toy, save):
    return lambda: audit([save(toy)])


@pytest.fixture
def only_finding(run):
    def finding():
        (found,) = run().findings
        return str(found)

    return finding


def derive(core, value, unit, formula, name="extra"):
    core.setdefault("Figures", {})[name] = {"Value": value, "Unit": unit, "Derivations": {"Value": formula}}


def test_a_sound_file(run):
    result = run()
    assert result.findings == []
    assert {row.name: (row.value, row.unit, row.strength) for row in result.figures} == {
        "Chip.Count": (1, "Chip", "definition"),
        "Chip.ClockRate": (1500, "MHz", "vendor"),
        "Chip.FP16 Dense": (3, "TFLOP/s", "vendor"),
        "Core.Count": (10, "Core", "vendor"),
        "Core.FP16 Dense": (100, "MAC/cycle", "relayed"),
        "DRAM.Size": (2048, "KiB", "vendor"),
    }
    assert result.summary() == {"Published": {"definition": 1, "vendor": 4, "relayed": 1}}
    assert {(row.device, row.sound) for row in result.figures} == {("gfx1250", True)}


@pytest.mark.parametrize(
    "sentence",
    [
        "In dense FP16 it does 200 FLOP/cycle [notes].",
        "A 10x10 MAC/cycle array serves dense FP16 and BF16, on 4 lanes [notes, sheet].",
        "Dense fp16 takes 100\xa0MACs\xa0per  cycle [notes].",
        "Dense fp16 takes 100.0 FMAs per cycle [notes].",
    ],
)
def test_sentences_that_state_a_figure(sentence, core, run):
    core["Description"] = f"The chip has 10 cores [sheet]. {sentence}"
    assert run().findings == []


@pytest.mark.parametrize(
    ("sentence", "cause"),
    [
        ("Dense FP16 runs at 100 MAC/cycle.", "a sentence that cites no source"),
        ("Dense FP16 runs at 100 MAC/cycle [nowhere].", "a sentence that cites no source"),
        ("Dense FP16 runs at 100 MAC/cycle. See the sheet [sheet].", "a sentence that cites no source"),
        ("Dense FP16 runs at 100 [notes].", "in no sentence"),
        ("Dense FP16 runs at 100 MACs [notes].", "in no sentence"),
        ("Dense BF16 runs at 100 MAC/cycle [notes].", "in no sentence"),
        ("Dense FP8 with FP16 accumulation runs at 100 MAC/cycle [notes].", "in no sentence"),
        ("Dense FP16 runs at half of the 100 MAC/cycle with sparsity [notes].", "in no sentence"),
        ("Dense FP16 runs like the A100 MAC/cycle for cycle [notes].", "in no sentence"),
        ("Dense FP16 runs at 100 FLOP/cycle [notes].", "say 50 MAC/cycle"),
        ("Dense FP16 runs at 1,100 MAC/cycle [notes].", "say 1100 MAC/cycle"),
        ("Dense FP16 runs at 0.100 MAC/cycle [notes].", "say 0.1 MAC/cycle"),
        ("Dense FP16 runs at 100 MAC/cycle or 400 MAC/cycle [notes].", "say 100 and 400"),
    ],
)
def test_sentences_that_do_not(sentence, cause, core, only_finding):
    core["Description"] = f"The chip has 10 cores [sheet]. {sentence}"
    assert "Core.Performance.Throughput[0].Rate" in only_finding()
    assert cause in only_finding()


def test_a_figure_cannot_borrow_another_entrys_sentence(toy, only_finding):
    toy["MemorySubsystem"]["MemoryTypes"]["Cache"] = {"Size": 2048}
    assert "Cache.Size: Published 2048 KiB is in no sentence" in only_finding()


def test_figures_outside_the_hierarchy(toy, run, only_finding):
    toy |= {"ReleaseYear": 2025, "PowerEfficiency": {"BaseClock": 900, "BoostClock": 1500, "MaxTDP": 30}}
    toy["Evidence"] = ["It was released in 2025 [sheet].", "Its base clock is 900 MHz at 30 W [sheet]."]
    assert "BoostClock" in only_finding()
    toy["Evidence"].append("Its boost clock is 1.5 GHz [sheet].")
    assert run().findings == []


@pytest.mark.parametrize(
    ("value", "unit", "formula", "strength"),
    [
        (3000, "GFLOP/s", "{Core.FP16 Dense} * {Core.Count} * {Chip.ClockRate}", "relayed"),
        (200, "FLOP/cycle", "{Chip.FP16 Dense}/{Core.Count}/{Chip.ClockRate}", "vendor"),
        (205, "KiB", "{DRAM.Size} / {Core.Count}", "vendor"),
    ],
)
def test_formulas(value, unit, formula, strength, core, run):
    derive(core, value, unit, formula)
    result = run()
    (row,) = (row for row in result.figures if row.source == "Derived")
    assert (result.findings, row.strength, row.formula) == ([], strength, formula)
    assert row.recomputed == pytest.approx(value, abs=0.5)


@pytest.mark.parametrize(
    ("value", "unit", "formula", "cause"),
    [
        (1500, "GFLOP/s", "{Core.FP16 Dense} * {Core.Count} * {Chip.ClockRate}", "gives 3000 GFLOP/s"),
        (204, "KiB", "{DRAM.Size} / {Core.Count}", "gives 204.8 KiB"),
        (0.2, "MiB", "{DRAM.Size} / {Core.Count} / {Core.Count}", "gives 0.02 MiB"),
        (2000, "GFLOP/s", "{Core.FP16 Dense} * {Core.Count}", "gives op cycle^-1, but"),
        (20, "lanes", "2 * {Core.Count}", "cannot read the formula"),
        (10, "lanes", "__import__('sys').exit()", "cannot read the formula"),
        (10, "lanes", "{Core.Count} {Chip.Count}", "cannot read the formula"),
        (10, "lanes", "{Core.Cuont}", 'write "Core.Count"'),
        (10, "lanes", "{Core.extra}", "circle: Core.extra < Core.extra"),
    ],
)
def test_bad_formulas(value, unit, formula, cause, core, only_finding):
    derive(core, value, unit, formula)
    assert cause in only_finding()


def test_a_circle_leaves_all_that_rests_on_it_untraced(core, run, only_finding):
    for name, operand in (("c", "a"), ("a", "b"), ("b", "a")):
        derive(core, 4, "lanes", f"{{Core.{operand}}}", name)
    assert "circle: Core.a < Core.b < Core.a" in only_finding()
    assert run().summary()["Derived"] == {"untraced": 3}


def test_sources_and_formulas_must_agree(core, only_finding):
    row = core["Performance"]["Throughput"][0]
    row["Source"] = "Derived"
    assert "has no formula" in only_finding()
    row |= {"Source": "Published", "Derivations": {"Rate": "{Core.Count}"}}
    assert "a Published figure has a formula" in only_finding()
    row["Derivations"] = {"Rat": "{Core.Count}"}
    assert 'no figure "Rat"' in only_finding()


def restate(core, count=10, rate=100, unit="MAC/cycle"):
    """Changes figures and their sentences together, so that only the chip's peak can tell."""
    core["Count"] = count
    core["Performance"]["Throughput"][0] |= {"Rate": rate, "Unit": unit}
    core["Description"] = f"It has {count} cores [sheet]. Dense FP16 runs at {rate} {unit} [notes]."


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"unit": "FLOP/cycle"}, "MACs given as FLOPs"),
        ({"rate": 200}, "a sparse rate given as dense"),
        ({"count": 11}, "full-die counts"),
        ({"rate": 1000}, "the rate is for one unit"),
    ],
)
def test_the_chips_peak_catches_well_cited_mistakes(change, cause, core, run, only_finding):
    restate(core, **change)
    assert cause in only_finding()
    assert {row.name for row in run().figures if not row.sound} == {"Chip.FP16 Dense", "Core.FP16 Dense"}


def test_a_discrepancy_excuses_only_a_small_gap(core, run, only_finding):
    core["Performance"]["Throughput"][0]["Discrepancy"] = "The peak is for a lower clock."
    restate(core, rate=110)
    assert run().findings == []
    assert any("1.1 times Chip.FP16 Dense: The peak is" in f"{row.cross_check}" for row in run().figures)
    restate(core, rate=200)
    assert "it is double" in only_finding()


def test_a_measured_rate_may_only_fall_short(core, run, only_finding):
    core["Performance"]["Throughput"][0]["Source"] = "Measured"
    restate(core, rate=80)
    assert run().findings == []
    restate(core, rate=130)
    assert "makes 3.9 TFLOP/s" in only_finding()


def test_a_rate_is_not_passed_for_want_of_a_clock(chip, only_finding):
    del chip["Performance"]["ClockRate"]
    assert "without a clock" in only_finding()


def test_counts_must_multiply_to_the_total(core, only_finding):
    core |= {"Total": 9, "Evidence": ["It has 9 cores in total [sheet]."]}
    assert "Total is 9, but the Counts multiply to 10" in only_finding()


def test_an_invalid_file_does_not_stop_the_others(toy, save):
    result = audit([save({"Name": "B", "CoreSubsystem": 3}, "b.json"), save(toy)])
    assert [finding.path for finding in result.findings] == ["$.CoreSubsystem"]
    assert len(result.figures) == 6


def test_the_table_has_a_row_per_figure(run, tmp_path):
    result = run()
    write_audit_table(result, tmp_path / "new" / "audit.parquet")
    write_audit_table(Audit([], []), tmp_path / "empty.parquet")
    table = pq.read_table(tmp_path / "new" / "audit.parquet")
    assert table.to_pylist() == [vars(row) for row in result.figures]
    assert pq.read_table(tmp_path / "empty.parquet").schema == table.schema

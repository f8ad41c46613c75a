import pytest

from gemmcheck.devices.library import find_device
from gemmcheck.errors import InputError
from gemmcheck.kernels.fingerprint import fingerprint
from gemmcheck.kernels.running import open_kernel
from gemmcheck.kernels.spec import parse_kernel, parse_kernels
from gemmcheck.outputs.failure import KernelError
from gemmcheck.problems.recipes.inputs import generate


@pytest.mark.parametrize(
    ("text", "name", "kind", "target", "needs_gpu"),
    [
        ("host", "host", "host", (), False),
        (" Emulated ", "emulated", "emulated", (), False),
        ("torch", "torch", "torch", (), True),
        ("torch+tf32+CPU", "torch+cpu+tf32", "torch", (), False),
        ("my dir/k.py:gemm", "k.gemm", "function", ("my dir/k.py", "gemm"), True),
        ("v2=aiter.ops:gemm+fp8_fast", "v2", "function", ("aiter.ops", "gemm"), True),
        ("k.py:f+numpy", "k.f+numpy", "function", ("k.py", "f"), False),
        ("./bench --in={problem} +cpu", "bench+cpu", "command", ("./bench", "--in={problem}"), False),
        ("python 'a b.py' {problem}", "a_b", "command", ("python", "a b.py", "{problem}"), True),
        ("g++ {d} {d_offset}; ls", "g__", "command", ("g++", "{d}", "{d_offset};", "ls"), True),
    ],
)
def test_grammar(text, name, kind, target, needs_gpu):
    spec = parse_kernel(text)
    assert (spec.name, spec.kind, spec.target, spec.needs_gpu) == (name, kind, target, needs_gpu)
    assert parse_kernel(spec.text) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("troch", "did you mean torch"),
        ("k.py", "FILE.py:FUNCTION"),
        ("../up=torch", "unknown kernel"),
        ("n" * 101 + "=k.py:f", "longer than 100 characters"),
        ("torch+tf23", "did you mean tf32"),
        ("torch+cpu+gpu", "exclude each other"),
        ("torch+numpy", "only for a Python function"),
        ("host+gpu", "never runs on a GPU"),
        ("run {problme}", "did you mean problem"),
        ("run {a} {d}", "d_offset"),
        ("run '{problem}", "No closing quotation"),
        ("a/k.py:f,b/k.py:f", "both called k.f"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_kernels([text])


def test_a_list_splits_at_commas_outside_quotes():
    specs = parse_kernels(["torch, run '--tile=64,64' {problem},torch", "host"])
    assert [spec.name for spec in specs] == ["torch", "run", "host"]
    assert specs[1].target[1] == "--tile=64,64"


@pytest.mark.parametrize(
    ("text", "hw", "types", "stated", "declared"),
    [
        ("torch", "sm_90", ("f32", "f32"), {}, (None, None)),
        ("torch+tf32", "sm_90", ("f32", "f32"), {}, ("tf32", None)),
        ("torch+tf32", "gfx950", ("f32", "f32"), {}, ("tf32x3", None)),
        ("torch+tf32", "gfx90a", ("f32", "f32"), {}, (None, None)),
        ("torch+tf32", "sm_90", ("f32", "f32"), {"compute": "tf32x1"}, ("tf32x1", None)),
        ("torch+tf32+fp8_fast+reduced", "sm_90", ("bf16", "bf16"), {}, (None, "bf16")),
        ("torch+fp8_fast+reduced", "sm_90", ("e4m3", "bf16"), {}, ("fp8_fast", "bf16")),
        ("k.py:f+reduced", "sm_90", ("e4m3", "f16"), {}, (None, "f16")),
        ("k.py:f+fp8_fast+reduced", "sm_90", ("i8", "i32"), {}, (None, None)),
    ],
)
def test_options_declare_only_what_applies(kit, text, hw, types, stated, declared):
    problem = parse_kernel(text).declare(kit.problem(*types, **stated), find_device(hw))
    assert (problem.compute, problem.reduction) == declared


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("pack/mod.py:f+numpy", "pack/mod.py"),
        ("pack.mod:f+numpy", "pack/mod.py"),
        ("pack.mod:f+numpy", "pack/__init__.py"),
        ("./tool {problem}", "tool"),
        ("./tool --code=pack/mod.py {problem}", "pack/mod.py"),
    ],
)
def test_an_edit_changes_the_fingerprint_and_nothing_is_run(tmp_path, monkeypatch, text, edited):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pack").mkdir()
    for name in ("pack/__init__.py", "pack/mod.py", "tool"):
        (tmp_path / name).write_text("raise SystemExit(1)")
    (tmp_path / "tool").chmod(0o755)
    before = fingerprint(parse_kernel(text))
    assert fingerprint(parse_kernel(text)) == before
    (tmp_path / edited).write_text("raise SystemExit(2)")
    assert fingerprint(parse_kernel(text)) != before


@pytest.mark.parametrize("text", ["absent.py:f", "absent.module:f", "json.absent:f", "./absent {problem}"])
def test_a_kernel_that_is_not_there_is_refused(text):
    with pytest.raises(InputError, match="absent"):
        fingerprint(parse_kernel(text))


@pytest.mark.parametrize(
    ("text", "types", "stated", "fields"),
    [
        (
            "k.py:f+f16_accumulator+toward_zero",
            ("f16",),
            {},
            {"accumulator": "f16", "rounding": "toward_zero"},
        ),
        ("k.py:f+f16_accumulator+toward_zero", ("f32",), {}, {}),
        ("k.py:f+stochastic+saturate", ("bf16", "e4m3"), {"rounding": "away"}, {"saturate": True}),
        ("k.py:f+reduced+split_k12", ("bf16",), {}, {"split_k": 12}),
        ("k.py:f+b_aiter+b_scale_aiter", ("e4m3", "bf16"), {"layout": "TN"}, {"b_storage": "aiter"}),
        ("torch+f16_accumulator", ("bf16",), {}, {}),
        ("torch+no_saturate", ("e4m3", "e5m2"), {}, {"saturate": False}),
        ("k.py:f+no_saturate", ("i8", "i8"), {}, {}),
    ],
)
def test_options_set_other_fields_where_they_apply(kit, text, types, stated, fields):
    spec, problem = parse_kernel(text), kit.problem(*types, **stated)
    assert spec.fields_for(problem) == fields
    assert (vars(problem) | fields).items() - vars(spec.declare(problem, None)).items() <= {
        ("reduction", None)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k.py:f+away+stochastic", "exclude each other"),
        ("k.py:f+b_aiter+b_hipblaslt", "exclude each other"),
        ("k.py:f+split_k0", "did you mean split_k8"),
        ("torch+b_aiter", "no switch for"),
        ("run {d} {d_offset} {aux}", "needs {aux_offset}"),
    ],
)
def test_options_and_placeholders_that_do_not_go_together(text, message):
    with pytest.raises(InputError, match=message):
        parse_kernel(text)


def test_an_option_asks_for_a_layout_and_the_output_records_it(kit, script, gfx950):
    source = """
        def gemm(a, b, d):
            d[...] = a @ b.T.reshape(2, 16, 16, 4).swapaxes(1, 2).reshape(32, 64).T
    """
    problems = [kit.problem(n=32, layout="TN", b_storage=x) for x in (None, "aiter", "aiter_32x16")]
    with open_kernel(f"{script(source)}:gemm+numpy+b_aiter", gfx950) as kernel:
        for problem in problems[:2]:
            output = kernel.run(problem, generate(problem))
            assert output.evidence.options == {"b_storage": "aiter"}
            assert kit.judged(problem, output).verdict == "expected"
        with pytest.raises(KernelError, match="has b_storage, which the function does not take"):
            kernel.run(problems[2], generate(problems[2]))

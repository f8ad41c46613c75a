"""Three nights under Snakemake itself, with a driver update, a damaged reference and a damaged store."""

import subprocess
import sys

import pytest

from tests.cluster.nightly import Nightly
from tests.workflow.running import flip_a_bit

pytestmark = pytest.mark.cluster
# It rounds to float32 once in every `step` products, as set by a file that the workflow knows nothing of.
KERNEL = """
from pathlib import Path
def matmul(a, b):
    step = int(Path("driver").read_text())
    parts = (a[:, k : k + step].astype("f8") @ b[k : k + step] for k in range(0, len(b), step))
    return sum(part.astype("f4") for part in parts)
"""


def test_three_nights(tmp_path):
    nightly = Nightly(tmp_path, devices=["gfx950"])
    (tmp_path / "nightly.yaml").write_text("problems: [{type: SSS_NN, size: [64, 64, 1024]}]")
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "driver").write_text("1024")
    nightly.run("night-1")
    (tmp_path / "driver").write_text("1")
    assert "1 failure not stored" in nightly.run("night-1", status=1)

    (reference,) = tmp_path.glob("results/_cache/references/*.safetensors")
    whole = reference.read_bytes()
    flip_a_bit(reference)
    said = nightly.run("night-2", status=1)
    assert f"{reference.name} is not as it was written" in said
    assert reference.read_bytes() == whole
    assert "drift" in said

    accept = ["baseline-db", "accept", "--store", "store", "--run-id", "night-2", "--reason", "known"]
    subprocess.run([sys.executable, "-m", "gemmcheck", *accept], cwd=tmp_path, check=True)
    assert "compute_references" not in nightly.run("night-2")
    assert nightly.store.history(["verdict"])["verdict"].to_pylist() == ["expected"] * 2

    flip_a_bit(stored := min(tmp_path.glob("store/comparisons/*")))
    said = nightly.run("night-3", status=1)
    assert f"{stored.name}: damaged" in said
    assert "Finished jobid" not in said

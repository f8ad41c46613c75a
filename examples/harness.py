"""A kernel as a command:

    gemmcheck capture --hw gfx950 --suite examples/suite.yaml --out captured \\
        --kernel "python3 examples/harness.py {problem} {report}"

It needs only Python itself, and does what a HIP or CUDA harness would: it reads each file whole, multiplies
in column-major memory, and writes D's whole buffer back.
"""

import json
import math
import platform
import sys
from array import array
from pathlib import Path

UNSUPPORTED = 77

problem = json.loads(Path(sys.argv[1]).read_text())
if {problem[f"{name}_format"] for name in "abd"} != {"f32"} or problem["terms"]:
    sys.exit(UNSUPPORTED)

a, b, d = (array("f", Path(problem[name]).read_bytes()) for name in "abd")
m, n, k, lda, ldb, ldd = (problem[name] for name in ("m", "n", "k", "lda", "ldb", "ldd"))
a_row, a_step = (lda, 1) if problem["layout"][0] == "T" else (1, lda)
b_column, b_step = (1, ldb) if problem["layout"][1] == "T" else (ldb, 1)

for batch in range(problem["batch"]):
    a_start, b_start, d_start = (batch * problem[f"stride_{name}"] for name in "abd")
    for column in range(n):
        for row in range(m):
            x, y = a_start + row * a_row, b_start + column * b_column
            products = (a[x + step * a_step] * b[y + step * b_step] for step in range(k))
            d[problem["d_offset"] + d_start + row + column * ldd] = math.fsum(products)

Path(problem["d"]).write_bytes(d.tobytes())
# On a GPU, give gcnArchName or sm_XY as the architecture, and add device_name, driver and seconds.
report = {"architecture": "cpu", "library": f"Python {platform.python_version()}"}
Path(sys.argv[2]).write_text(json.dumps(report))

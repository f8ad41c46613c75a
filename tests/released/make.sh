#!/bin/bash
# Writes 0.1.0.tar.xz beside this file, with the gemmcheck in a checkout of that release (commit 3bdc95f):
#     tests/released/make.sh CHECKOUT
# The archive is evidence of what that release wrote, so make it again only to add to it.
set -eu
checkout=$(realpath "$1") archive=$(dirname "$(realpath "$0")")/0.1.0.tar.xz scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir site work work/lib
# The one departure from the release: its pages leave out Plotly's 4 MB.
echo 'import plotly.offline; plotly.offline.get_plotlyjs = lambda: ""' > site/sitecustomize.py
export PYTHONPATH=$checkout/src:$scratch/site PYTHONDONTWRITEBYTECODE=1
gemmcheck() { python -m gemmcheck "$@"; }
fails() { ! "$@"; }
cd work

# Records name every file of the device library, so local files replace all the shipped ones.
for file in "$checkout"/device_lib/*.json; do
    name=$(basename "$file" .json)
    echo "{\"Name\": \"$name\"}" > "lib/$name.json"
done
cp "$checkout/device_lib/amd-gpu-gfx942.json" lib/

cat > nights.yaml <<'END'
problems:
  - {type: SSS_TN, size: [24, 24, 256]}
  - {type: BBS_NN, size: [8, 12, 64], alpha: 1.5, beta: 0.5, activation: relu}
  - {type: MX_F4BS_TN, size: [8, 8, 32]}
END
echo 'problems: [{type: SSS_NN, size: [[8, 6, 40], [5, 4, 16]]}]' > captured.yaml
cat > kernels.py <<'END'
import os

import numpy as np


def noisy(a, b, d, c=None, alpha=1.0, beta=0.0, activation=None):
    sums = a.astype("f8") @ b.astype("f8")
    if activation:
        d[...] = np.maximum(alpha * sums + beta * c.astype("f8"), 0)
    else:
        d[...] = sums + float(os.environ["NOISE"]) * np.random.default_rng(0).normal(size=d.shape)


def unsteady(a, b, d, launches=[]):
    launches.append(None)
    d[...] = sum(np.outer(a[:, i], b[i]) for i in np.roll(range(len(b)), 7 * len(launches)))


def overrunning(a, b, d):
    d[...] = a @ b
    np.lib.stride_tricks.as_strided(d, (d.size + 3,), (d.itemsize,))[d.size :] = 1


def crashing(a, b, d):
    if len(a) == 5:
        print("no tile fits 5 rows", flush=True)
        os._exit(3)
    d[...] = a @ b
END

night() {
    NOISE=$2 gemmcheck run --config hw=gfx942 device_lib=lib suite=nights.yaml kernel=kernels.py:noisy+numpy \
        store=store run_id="$1"
}
night night-1 1e-7
night night-2 1.1e-7
fails night night-3 6e-7
gemmcheck baseline-db accept --store store --run-id night-3 --reason "1.1 no longer splits k"
night night-3 6e-7
gemmcheck verify results/gfx942/nights --export crates/night-3
night night-4 6e-7
fails night night-5 2.4e-6
gemmcheck baseline-db add lab-bf16 --store store --gpu MI300X --precision BF16 --max-abs-diff 0.004

fails gemmcheck capture --hw lib/amd-gpu-gfx942.json --suite captured.yaml --repeats 3 --out capture \
    --kernel kernels.py:unsteady+numpy --kernel kernels.py:overrunning+numpy --kernel kernels.py:crashing+numpy
fails gemmcheck run --config hw=gfx942 device_lib=lib suite=captured.yaml outputs=capture
gemmcheck verify results/gfx942/captured --export crates/captured

rm -rf .snakemake results/.*.lock results/*/*/.*.lock results/*/*/logs/*.log results/*/*/logs/*/
tar --sort=name --owner=0 --group=0 --numeric-owner -cf - . | xz -9e > "$archive"

"""Where the code and the files that ship with it are."""

from pathlib import Path

PACKAGE = Path(__file__).parent
# Holds Snakefile, workflow/, config/, profiles/ and device_lib/: inside a wheel, or else the checkout.
ROOT = PACKAGE / "_bundle" if (PACKAGE / "_bundle").is_dir() else PACKAGE.parent.parent

PYTHON ?= python3
HW ?= gfx950
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-slurm test-kills lint bench

run: .venv/workflow.installed
	$(BIN)/snakemake --config hw=$(HW)

test: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 8

# These two take minutes, and need what docs/nightly.md lists.
test-slurm: .venv/test.installed .venv/slurm.installed
	$(BIN)/pytest -m cluster tests/cluster/test_slurm.py

test-kills: .venv/test.installed
	$(BIN)/pytest -m cluster tests/cluster/test_kills.py tests/cluster/test_nights.py

lint: .venv/lint.installed .venv/workflow.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/test.installed .venv/torch.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gemmcheck needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# One marker for each extra in pyproject.toml.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@

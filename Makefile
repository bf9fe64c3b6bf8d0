# Each target sets up .venv by itself.
PYTHON ?= python3
BIN := .venv/bin
# Two processes of one thread each, as most tests are too small to keep two threads busy.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo docs test-unit test test-slow test-peers test-minimum benchmark model ct-model segmentation-model

demo: .venv/installed
	$(BIN)/petlift demo -o petlift-demo --overwrite

# Sphinx does not track the sources of the generated pages, so every build reads all pages again.
docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/docs

test-unit: .venv/installed
	$(PYTEST) -m 'not (integration or slow or peer)'

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST)

test-slow: .venv/installed
	$(PYTEST) -m 'slow and not peer'

# External programs come from conda-forge, and only tests and benchmarks use them.
export PETLIFT_PEERS := $(CURDIR)/.venv/peers
CONDA ?= $(firstword $(shell command -v micromamba mamba conda) micromamba)

# This tier also needs Debian's dicom3tools and mricron-data.
test-peers: .venv/peers-installed
	$(PYTEST) -m peer
	TRITON_INTERPRET=1 $(BIN)/pytest tests/physics/test_back_ends.py

# All tests that need no external program, at the declared minimum version of each dependency. That PyTorch is a download of several GB.
MINIMUM := build/minimum-versions
test-minimum: .venv/installed
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(MINIMUM)
	$(BIN)/uv pip install --quiet --python $(MINIMUM) --resolution lowest-direct --editable '.[cluster]'
	$(BIN)/uv pip install --quiet --python $(MINIMUM) hypothesis pytest pytest-xdist
	$(subst $(BIN),$(MINIMUM)/bin,$(PYTEST)) -m "not peer"

benchmark: .venv/peers-installed
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.projector
	$(BIN)/python -m benchmarks.stir
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.atlas
	$(BIN)/python -m benchmarks.alignment

model: .venv/installed
	$(BIN)/python -m scripts.train_bundled_model default "$(PETLIFT_DATA)" build/model

ct-model: .venv/installed
	$(BIN)/python -m scripts.train_bundled_model simulated "$(PETLIFT_DATA)" build/ct-model

segmentation-model: .venv/installed
	$(BIN)/python -m scripts.train_segmentation_model "$(PETLIFT_DATA)" build/segmentation-model

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/peers-installed: .venv/installed Makefile
	$(BIN)/pip install --quiet --editable '.[dev,peers]'
	rm -rf .venv/peers
	$(CONDA) create --yes --quiet --prefix "$(PETLIFT_PEERS)" --channel conda-forge \
		'libparallelproj=1.10.2=cpu*' 'stir=6.3.1=cpu*' dcm2niix
	touch $@

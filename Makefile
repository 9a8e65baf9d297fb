# `make demo` and `make test` set up all that they need in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OWN_PEERS := benchmarks/.peers

.PHONY: bench demo docs test test-fast test-bounds test-install test-oldest test-newest fuzz soak lint

demo: $(VENV)/installed
	@$(BIN)/pixfeed demo $(if $(DATA),"$(DATA)") $(if $(SPLIT),--split "$(SPLIT)")

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# The core, with no framework. `golden` and `pipelines` open every kind of source.
CORE := golden pipelines columns encoding loader plans transforms test_dataset.py

test-fast: $(VENV)/installed-dev
	$(MAKE) test ARGS='--no-frameworks -m "not slow" $(CORE:%=tests/%)'

# Kernels check no bounds, unless Numba is told to. These tests drive them.
KERNELS := golden kernels images random transforms plans formats/arrays formats/records video

test-bounds: $(VENV)/installed-dev
	NUMBA_BOUNDSCHECK=1 $(MAKE) test ARGS='--no-frameworks -m "not slow" $(KERNELS:%=tests/%)'

# From a wheel and from the last commit's git URL, into a new environment with no extras.
test-install:
	PYTHON="$(PYTHON)" tests/install.sh

# Without frameworks, and with each dependency at its floor, or the newest that PYTHON can have.
test-oldest test-newest:
	PYTHON="$(PYTHON)" VENV= tests/core.sh $(@:test-%=%) $(ARGS)

# See docs/reference/long-runs.md.
soak: $(VENV)/installed-dev
	PYTHONPATH=tests $(BIN)/python -m soak $(ARGS)

# Mutated files for every parser: see docs/reference/limits.md.
fuzz: $(VENV)/installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev $(if $(PEERS),,$(OWN_PEERS)/installed)
	$(BIN)/python -m benchmarks $(if $(PEERS),--peers "$(PEERS)") $(if $(PHOTOS),--photos "$(PHOTOS)") $(ARGS)

$(OWN_PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(OWN_PEERS)
	grep -v '^#' $< | while read -r names; do $(OWN_PEERS)/bin/pip install --quiet $$names || echo "Not installed: $$names"; done
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pixfeed needs Python 3.11 or newer: add PYTHON=python3.11 to the command")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --only-binary :all: --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --only-binary :all: --editable '.[dev]'
	@touch $@ $(VENV)/installed

# Each target sets up .venv first. Pass arguments as in: make run ARGS="filter=kf seed=3"
PYTHON ?= $(firstword $(foreach name,python3.15 python3,$(shell \
	$(name) -c 'import sys; sys.version_info >= (3, 15) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
PYTEST := pytest -n auto --maxprocesses 4 --dist worksteal -rsfE

.PHONY: run test test-extended lint benchmark pins

run: .venv/installed
	$(BIN)/kregbayes $(ARGS)

test: .venv/installed
	$(BIN)/$(PYTEST) $(ARGS)

# Installs from a wheel and from a git URL, a model served from a new environment, and Slurm.
test-extended: .venv/installed
	$(BIN)/$(PYTEST) -m extended $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

# The image's versions. ARGS=--upgrade moves them all to the newest.
pins: .venv/installed
	$(BIN)/uv pip compile pyproject.toml --extra postgres --python-version 3.15 \
		--python-platform linux --no-annotate --custom-compile-command 'make pins' --quiet \
		--output-file docker/requirements.txt $(ARGS)

.venv/installed: pyproject.toml
	$(if $(PYTHON),,$(error kregbayes needs Python 3.15; name one with PYTHON=...))
	$(BIN)/python -c 'import pip, sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || \
		$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

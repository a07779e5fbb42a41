PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: matrix test examples lint bench

matrix: $(VENV)/has-run
	$(BIN)/pytest matrix.yaml $(ARGS)

test: $(VENV)/has-dev
	PATH="$(abspath $(BIN)):$$PATH" pytest -n 2 $(ARGS)

examples: $(VENV)/has-dev
	$(BIN)/pytest examples/layers examples/squash $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	PATH="$(abspath $(BIN)):$$PATH" python benchmarks/run.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-dev $(VENV)/has-bench: $(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

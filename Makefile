PYTHON ?= python3
PYTEST := pytest
VENV := .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: matrix test coverage examples lint bench

matrix: $(VENV)/has-run
	$(BIN)/pytest matrix.yaml $(ARGS)

test: $(VENV)/has-dev
	PATH="$(abspath $(BIN)):$$PATH" $(PYTEST) -n 2 $(ARGS)

coverage: $(VENV)/has-dev
	rm -rf build/coverage
	$(MAKE) test PYTEST='coverage run -m pytest'
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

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

PYTHON ?= python3
PYTEST := pytest
VENV := .venv
BIN := $(VENV)/bin
# Where other environments are made, afresh each time.
ENVS := build/environments
UV := $(ENVS)/uv/bin/uv
CONDA_TOOL ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# conda-forge's newest Python for which onnxruntime is published.
CONDA_PYTHON ?= 3.14
CONDA_CREATE = $(or $(CONDA_TOOL),$(error this needs micromamba, mamba or conda)) \
	create --yes --quiet --override-channels --channel conda-forge
EXAMPLES := examples/layers examples/squash
export ORT_DISABLE_TELEMETRY := 1

.PHONY: matrix test coverage examples lint bench lowest conda openvino windows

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
	$(BIN)/pytest $(EXAMPLES) $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	PATH="$(abspath $(BIN)):$$PATH" python benchmarks/run.py $(ARGS)

lowest: $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(ENVS)/$@
	$(UV) pip install --quiet --python $(ENVS)/$@ --resolution lowest-direct '.[images,text]'
	$(ENVS)/$@/bin/pytest --matrix-fresh matrix.yaml $(EXAMPLES) $(ARGS)

conda: $(UV)
	rm -rf $(ENVS)/$@
	$(CONDA_CREATE) --prefix "$(abspath $(ENVS))/$@" python=$(CONDA_PYTHON)
	$(UV) pip install --quiet --python $(ENVS)/$@/bin/python '.[text]'
	$(ENVS)/$@/bin/pytest --matrix-fresh matrix.yaml $(EXAMPLES) tests/process/test_supervision.py $(ARGS)

# Without the provider its tests would skip, so that is checked first.
openvino: $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(ENVS)/$@
	$(UV) pip install --quiet --python $(ENVS)/$@ onnxruntime-openvino
	PATH="$(abspath $(dir $(UV))):$$PATH" $(ENVS)/$@/bin/python scripts/install.py --extra text
	$(ENVS)/$@/bin/python -c 'import onnxruntime as it; assert "OpenVINOExecutionProvider" in it.get_available_providers()'
	$(ENVS)/$@/bin/pytest --matrix-fresh matrix.yaml tests/compare/test_compiling_provider.py $(ARGS)

# Without the extra `text`: tokenizers needs bcryptprimitives.dll, which Wine 8 lacks.
windows: $(UV)
	$(if $(shell command -v wine),,$(error this needs Wine: Debian's packages wine and wine64))
	rm -rf $(ENVS)/$@
	CONDA_SUBDIR=win-64 $(CONDA_CREATE) --prefix "$(abspath $(ENVS))/$@" python=3.12
	$(UV) pip install --quiet --target $(ENVS)/$@/Lib/site-packages --python-platform windows --python-version 3.12 \
		. cmake ninja
	scripts/wine-python $(ENVS)/$@ -m pytest matrix.yaml tests/platforms/test_portability.py $(ARGS)

$(UV):
	$(PYTHON) -m venv $(ENVS)/uv
	$(ENVS)/uv/bin/python -m pip install --quiet uv

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-run: pyproject.toml | $(BIN)/python
	$(BIN)/python scripts/install.py --editable --extra text
	touch $@

$(VENV)/has-dev $(VENV)/has-bench: $(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python scripts/install.py --editable --extra $*
	touch $@

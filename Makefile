# onnxruntime has no build for Python 3.15 yet, so the default `python3` may be too new.
PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
INSTALL := pip install --quiet --disable-pip-version-check
PIP := $(BIN)/python -m $(INSTALL)
# The oldest DuckDB that must open our results. It cannot share an environment with the current one.
OLD_DUCKDB := 1.4.5
# The environment that has every dependency at its lower bound.
OLDEST_VENV := .venv-oldest
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test quick oldest lint benchmark schemas constraints

demo: $(VENV)/.plain
	$(BIN)/batchcredal demo

test: $(VENV)/.dev
	OLD_DUCKDB=$(VENV)/old-duckdb $(BIN)/pytest $(PARALLEL)

quick: $(VENV)/.dev
	OLD_DUCKDB=$(VENV)/old-duckdb $(BIN)/pytest $(PARALLEL) -m "not slow"

oldest: $(OLDEST_VENV)/.installed
	rm -rf $(OLDEST_VENV)/batchcredal-demo
	cd $(OLDEST_VENV) && bin/batchcredal demo
	$(OLDEST_VENV)/bin/pytest $(PARALLEL) -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev
	$(PIP) --constraint constraints.txt --editable ".[benchmark]"
	$(BIN)/python benchmarks/versus_mapie.py --memory $(if $(DATA),--data "$(DATA)")

schemas: $(VENV)/.plain
	$(BIN)/python schemas/generate.py

# Moves every pin to its newest release.
constraints:
	rm -rf $(VENV)
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable ".[all,benchmark,dev]"
	$(BIN)/python -m pip freeze --all --exclude pip --exclude batchcredal > constraints.txt

$(VENV)/.plain: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.plain
	$(PIP) --constraint constraints.txt --editable ".[all,dev]"
	$(PIP) --upgrade --no-deps --target $(VENV)/old-duckdb duckdb==$(OLD_DUCKDB)
	touch $@

$(OLDEST_VENV)/.installed: pyproject.toml tests/support/lower_bounds.py
	$(PYTHON) -m venv --clear $(OLDEST_VENV)
	$(PYTHON) tests/support/lower_bounds.py > $(OLDEST_VENV)/pins.txt
	$(OLDEST_VENV)/bin/python -m $(INSTALL) --constraint $(OLDEST_VENV)/pins.txt --editable ".[all,dev]"
	touch $@

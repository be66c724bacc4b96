PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The oldest DuckDB that must open our results. It cannot share an environment with the current one.
OLD_DUCKDB := 1.4.5

.PHONY: demo test lint benchmark schemas constraints

demo: $(VENV)/.plain
	$(BIN)/batchcredal demo

test: $(VENV)/.dev
	OLD_DUCKDB=$(VENV)/old-duckdb $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev
	$(BIN)/python benchmarks/versus_mapie.py --memory $(if $(DATA),--data "$(DATA)")

schemas: $(VENV)/.plain
	$(BIN)/python schemas/generate.py

# Moves every pin to its newest release.
constraints:
	rm -rf $(VENV)
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable ".[all,dev]"
	$(BIN)/python -m pip freeze --all --exclude pip --exclude batchcredal > constraints.txt

$(VENV)/.plain: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.plain
	$(PIP) --constraint constraints.txt --editable ".[all,dev]"
	$(PIP) --upgrade --no-deps --target $(VENV)/old-duckdb duckdb==$(OLD_DUCKDB)
	touch $@

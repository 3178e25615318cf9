PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint results bench

install: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt -e ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/multirater demo

test: $(READY)
	$(BIN)/python -m pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs MULTIRATER_DATA; see docs/results.md. ARGS="--only kidney" rebuilds one table.
results: $(READY)
	PYTHONPATH=tools $(BIN)/python -m results $(ARGS)

bench: $(READY)
	PYTHONPATH=tools $(BIN)/python tools/bench.py

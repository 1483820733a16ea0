PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test packaging lint bench faults

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: .venv/.developing
	$(BIN)/pytest

packaging: .venv/.developing
	$(BIN)/pytest tests/packaging

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.developing
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/.developing
	$(BIN)/python -m tests.faults.storm $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.developing: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[all,dev]'
	touch $@ .venv/.installed

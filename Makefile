PYTHON ?= python3
BIN := .venv/bin
# More than the cores, since many tests only wait.
WORKERS ?= 5

.PHONY: demo test packaging lint bench faults

demo: .venv/.installed
	$(BIN)/python examples/demo.py

# Tests start hundreds of programs, and each would compile the package if it may not write bytecode.
test: .venv/.developing
	$(BIN)/python -m compileall -q a2a_aio
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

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

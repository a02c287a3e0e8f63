PYTHON ?= python3
BIN := .venv/bin

.PHONY: install train test lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

train: install
	$(BIN)/python launch.py train $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[peers]'
	$(BIN)/python -m benchmarks.parts
	$(BIN)/python -m benchmarks.peers $(ARGS)

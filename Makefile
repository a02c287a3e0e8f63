PYTHON ?= python3
BIN := .venv/bin

.PHONY: install train test test-slow test-oldest-ray lint bench gpu-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

train: install
	$(BIN)/python launch.py train $(ARGS)

test: install
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	$(BIN)/python -m pytest -m "not ray and not slow" --numprocesses auto --maxprocesses 8
	$(BIN)/python -m pytest -m "ray and not slow" --durations 5
endif

test-slow: install
	$(BIN)/python -m pytest -m "not ray and slow" --numprocesses auto --maxprocesses 8
	$(BIN)/python -m pytest -m "ray and slow"

# The tests that start Ray, on the oldest release that pyproject.toml allows. It goes in a folder of its own.
OLDEST_RAY := 2.55.0
.venv/ray-$(OLDEST_RAY): | install
	$(BIN)/python -m pip install --no-deps --target $@ ray==$(OLDEST_RAY)

test-oldest-ray: .venv/ray-$(OLDEST_RAY)
	PYTHONPATH="$(CURDIR)/$<" $(BIN)/python -m pytest tests/cluster tests/supervision $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[peers]'
	$(BIN)/python -m pip install --constraint constraints.txt --no-deps rl-games
	$(BIN)/python -m benchmarks.speed.parts
	$(BIN)/python -m benchmarks.speed.batched
	$(BIN)/python -m benchmarks.speed.control_speed
	$(BIN)/python -m benchmarks.speed.to_score --seeds 1 --most-seconds 120
	$(BIN)/python -m benchmarks.speed.peers $(ARGS)

# It installs nothing, as a GPU host has a torch of its own.
GPU_PYTHON = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	$(GPU_PYTHON) -m benchmarks.speed.gpu_check $(ARGS)
	$(GPU_PYTHON) -m pytest -m cuda
	$(GPU_PYTHON) -m benchmarks.speed.gpu_runs

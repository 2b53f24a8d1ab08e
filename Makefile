PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick lint format bench

demo: $(VENV)/ready  ## Check patches/, then patch real vLLM (installs about 2 GB under .work/).
	$(BIN)/mlu-patcher check patches --vllm 0.11.2 --vllm 0.36.0
	$(BIN)/python -m tests.real_vllm.demo

# Three workers keep two cores busy while one waits for a download, an install or a server.
# Tests are handed out one by one: in batches, one worker would get all the long ones.
test: $(VENV)/ready  ## Everything, on real vLLM too.
	$(BIN)/pytest -n 3 --maxschedchunk 1 --durations 20

test-quick: $(VENV)/ready  ## No real vLLM and no network.
	$(BIN)/pytest -n auto -m "not index and not real_vllm"

lint: $(VENV)/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: $(VENV)/ready  ## Also writes the generated files anew.
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/python docs/rule_table.py
	$(BIN)/mlu-patcher schema > schema.json

bench: $(VENV)/ready
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.runtime
	$(BIN)/python -m benchmarks.edits
	$(BIN)/python -m benchmarks.check
	$(BIN)/python -m benchmarks.rebase
	$(BIN)/python -m benchmarks.importing

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

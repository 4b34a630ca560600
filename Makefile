PYTHON ?= python3
BIN := .venv/bin

# Modules are compiled on first use (see --no-compile). If that is not kept, every process compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test gpu lint

demo: .venv/.runtime
	$(BIN)/bodeb demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

gpu: .venv/.dev
	$(BIN)/python benchmarks/on_a_gpu.py $(PARTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bodeb needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Compiling every installed module in advance would double the time of a first run.
.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.runtime

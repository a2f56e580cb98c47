PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt $(PIP_FLAGS)

.PHONY: demo test lint install

# Through the environment, so that no character of a question is read by make or the shell.
unexport DOCS Q
demo: export DEMO_DOCS := $(value DOCS)
demo: export DEMO_QUESTION := $(value Q)
demo: install
	@$(BIN)/python examples/demo.py --docs="$$DEMO_DOCS" --question="$$DEMO_QUESTION"

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

# torch goes first, so that no other package's range picks its build.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) --editable '.[dev]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint install

# Serve on http://127.0.0.1:8000. Options go in ARGS, as in: make run ARGS="--port 9000"
run: .venv/.installed
	exec $(BIN)/flowtime serve $(ARGS)

test: .venv/.installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/.installed-for-tests: .venv/.installed
	$(PIP) -e '.[test]'
	touch $@

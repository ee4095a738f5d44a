PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test test-bounds test-page test-kubernetes test-snakemake test-airflow
.PHONY: lint docs install .venv/snakemake

# Serve on http://127.0.0.1:8000. Options go in ARGS, as in: make run ARGS="--port 9000"
run: .venv/.installed
	exec $(BIN)/flowtime serve $(ARGS)

# Many tests wait for servers, so three processes keep two cores busy.
test: .venv/.installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 3 --dist loadfile \
		--ignore tests/controller --ignore tests/snakemake \
		--ignore-glob 'tests/operations/test_page*' $(ARGS)

test-page: .venv/.installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 3 --dist loadfile tests/operations/test_page*.py $(ARGS)

test-kubernetes: .venv/.installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile tests/controller $(ARGS)

# Compiled code checks no bounds. This compiles the planner a second time, with the checks.
test-bounds: .venv/.installed-for-tests
	NUMBA_BOUNDSCHECK=1 $(BIN)/python deploy/warm_cache.py
	NUMBA_BOUNDSCHECK=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile \
		tests/planner tests/core tests/model tests/simulation

test-snakemake: .venv/.installed-for-tests .venv/snakemake
	FLOWTIME_TEST_SNAKEMAKE=$(CURDIR)/.venv/snakemake/bin/python OMP_NUM_THREADS=1 \
		$(BIN)/python -m pytest -n 2 --dist loadfile tests/snakemake

# Airflow's dependencies conflict with constraints.txt, so it has an environment of its own.
test-airflow: .venv/.installed-for-tests .venv-airflow/.installed
	AIRFLOW_VENV=.venv-airflow $(BIN)/python -m pytest tests/airflow/test_real_airflow.py $(ARGS)

lint: .venv/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The site is written to build/docs. A broken link, or a page that mkdocs.yml leaves out, fails it.
docs: .venv/.installed-for-tests
	$(BIN)/mkdocs build --strict

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing Flowtime in .venv. The first time, that takes a few minutes."
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/.installed-for-tests: .venv/.installed
	@echo "Installing what the tests need."
	$(PIP) -e '.[test]'
	touch $@

# The client alone, freshly installed, with the newest Snakemake and a benchmark's baseline. That
# Snakemake needs an older `packaging` than constraints.txt has, which therefore pins the oldest.
.venv/snakemake:
	$(PYTHON) -m venv --clear $@
	$@/bin/pip install --quiet --disable-pip-version-check './client[snakemake]' \
		snakemake-executor-plugin-cluster-generic $$(grep -E '^(dask|distributed)==' constraints.txt)
	! $@/bin/pip show --quiet torch

.venv-airflow/.installed: client/pyproject.toml tests/airflow/constraints.txt
	$(PYTHON) -m venv .venv-airflow
	.venv-airflow/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		-c tests/airflow/constraints.txt -e './client[airflow]'
	touch $@

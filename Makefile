PYTHON ?= python3
BIN := .venv/bin
VIEW := build/view
FLOORS := build/floors
FLOOR_TESTS ?= tests/analyses/tables tests/analyses/test_cli.py tests/analyses/test_platforms.py

.PHONY: demo test floors lint bench

demo: .venv/installed
	$(BIN)/statenc analyze examples/penguins.csv --label species --out penguins-analysis

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

# Tests on the lowest versions that pyproject.toml allows.
floors: $(FLOORS)/installed
	$(FLOORS)/bin/python -m pytest -n 2 --dist loadfile $(FLOOR_TESTS)

# This environment lies over .venv, which lends it torch, pytest and statenc itself.
$(FLOORS)/installed: .venv/installed .ci/floors.py
	$(PYTHON) -m venv --clear $(FLOORS)
	$(BIN)/python .ci/floors.py $(FLOORS)
	$(FLOORS)/bin/pip install --quiet --no-compile --no-warn-conflicts -r $(FLOORS)/pins.txt
	touch $@

# mypy and import-linter cannot follow the package-dir mapping, so links lay out the package for them.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VIEW)/statenc
	ln -sf $(abspath $(wildcard src/statenc/*.py) ppl_models inference analyses) $(VIEW)/statenc
	MYPYPATH=$(VIEW) $(BIN)/mypy -p statenc
	PYTHONPATH=$(VIEW) $(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[test,lint]'
	touch $@

# DATA is a folder of real data sets; each script's docstring names the files that it needs.
bench: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[bench]'
	$(BIN)/python benchmarks/em_pass.py
	$(BIN)/python benchmarks/time_to_elbo.py $(DATA)
	$(BIN)/python benchmarks/svi_step.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/wide.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/evidence.py $(DATA)
	$(BIN)/python benchmarks/answers.py $(DATA)
	$(BIN)/python benchmarks/mixture_optima.py $(DATA)
	$(BIN)/python benchmarks/mixture_choice.py $(DATA)
	$(BIN)/python benchmarks/mixture_count.py
	$(BIN)/python benchmarks/recommendation.py
	$(BIN)/python benchmarks/own_model.py

PYTHON ?= python3
BIN := .venv/bin
VIEW := build/view

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/statenc analyze examples/penguins.csv --label species --out penguins-analysis

test: .venv/installed
	$(BIN)/pytest -n 2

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

bench: .venv/installed
	for script in benchmarks/*.py; do $(BIN)/python $$script || exit 1; done

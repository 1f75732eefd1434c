PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test

run: .venv/.installed
	$(BIN)/python run_model.py ItemKNN BPR TwoTower
	$(BIN)/python tune_mixed_hybrid.py
	$(BIN)/python run_mixed_hybrid.py

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# The last install is for Python 3.12 and later, where RecBole's cap on Ray cannot be met.
.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps recbole==1.2.1
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

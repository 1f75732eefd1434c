PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test docs browser postgres

run: .venv/.installed
	$(BIN)/python run_model.py ItemKNN BPR TwoTower
	$(BIN)/python tune_mixed_hybrid.py
	$(BIN)/python run_mixed_hybrid.py

test: .venv/.installed-dev browser postgres
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup

# Builds the manual into site/. A broken link or anchor is an error.
docs: .venv/.installed-docs
	$(BIN)/python -m mkdocs build

# The report and the demo are tested in Chromium: the system's where there can be one, or else Playwright's.
browser: .venv/.installed-dev
	@if command -v chromium >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null && chromium --version; then :; \
	else $(BIN)/playwright install chromium; fi

# Databases are tested against a real PostgreSQL: the system's where there can be one, or else conda-forge's.
postgres: .venv/.installed-dev
	@if command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || test -x .venv/postgres/bin/initdb; then :; \
	elif [ "$$(id -u)" = 0 ] && apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql >/dev/null; then :; \
	elif command -v micromamba >/dev/null; then micromamba create -y -q -p "$(CURDIR)/.venv/postgres" -c conda-forge postgresql; \
	else echo "The tests need PostgreSQL. Put its initdb on the PATH, or install micromamba." >&2; exit 1; fi

# `make run CPU_ONLY=1` leaves out the 5 GB of CUDA libraries that PyPI's torch brings on Linux.
# The last install is for Python 3.12 and later, where RecBole's cap on Ray cannot be met.
.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(CPU_ONLY),$(BIN)/pip install --quiet torch --index-url https://download.pytorch.org/whl/cpu)
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps recbole==1.2.1
	touch $@

.venv/.installed-docs: .venv/.installed
	$(BIN)/pip install --quiet --no-warn-conflicts -e '.[docs]'
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --no-warn-conflicts -e '.[dev]'
	touch $@

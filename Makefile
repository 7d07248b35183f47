PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench chaos lock

demo: .venv/installed
	$(BIN)/shepherd demo

test: .venv/installed-dev
	@$(BIN)/python -m compileall -q -x examples shepherd
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m tests.bench $(ARGS)

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shepherd needs Python 3.11+: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c requirements.lock uv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.lock -e .
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.lock -e '.[dev]'
	@touch $@

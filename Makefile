PYTHON ?= python3
BIN := .venv/bin
# Each of the tests' many processes would compile the same modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint bench chaos lock

demo: .venv/installed
	$(BIN)/shepherd demo

# In order of their names, the long files start early, and no worker is left alone with one at the end.
test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

quick: .venv/installed-dev
	$(BIN)/pytest -q -n 3 --quick tests/test_*.py \
		$(addprefix tests/,api catalog config core ledger runner scheduling service sheep/test_*.py storage) $(ARGS)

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

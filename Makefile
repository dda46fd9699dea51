PYTHON ?= python3.11
UV_VERSION := 0.13.15
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint bench lock

demo: $(READY)
	$(BIN)/python examples/run_notebook.py examples/digits.ipynb

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python benchmarks/startup.py

# Pins the development versions. Add UPGRADE=--upgrade to move them.
lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(UPGRADE) --group dev pyproject.toml --output-file requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==$(UV_VERSION)

$(READY): $(BIN)/uv requirements-dev.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps \
		--requirement requirements-dev.txt --editable .
	touch $@

PYTHON ?= $(shell command -v python3.11 || echo python3)
UV_VERSION := 0.13.15
BIN := .venv/bin
READY := .venv/.ready
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps

FRONT_END := $(shell find labextension/src -type f) $(wildcard labextension/*.json labextension/*.mjs)
# Starts a one-node Kubernetes for the command, unless TEST_KUBECONFIG names another cluster.
WITH_CLUSTER := $(if $(TEST_KUBECONFIG),,PYTHONPATH=tests/cluster $(BIN)/python -m testbed run)
# Node comes from .venv too.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo lab screenshot test test-quick test-cluster test-package testbed lint bench soak lock compiled

demo: $(READY)
	$(BIN)/papermill --log-output --no-progress-bar examples/digits.ipynb .venv/demo.ipynb

lab: $(READY)
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) examples/digits.ipynb

screenshot: $(READY)
	PYTHONPATH=tests $(BIN)/python docs/screenshot.py

# A file's tests share their servers. The slow files come first, so that both workers end together.
PYTEST_ON_TWO_CORES := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: compiled
	$(PYTEST_ON_TWO_CORES) tests/browser tests/integration tests/unit

# What trains nothing and opens no browser.
test-quick: compiled
	$(PYTEST_ON_TWO_CORES) tests/integration/test_notebook.py tests/unit

test-package: $(READY)
	$(BIN)/pytest tests/package

test-cluster: compiled
	$(WITH_CLUSTER) sh -c '$(BIN)/pytest tests/cluster -m "not alone" -n 3 --dist loadgroup; \
		status=$$?; $(BIN)/pytest tests/cluster -m alone && exit $$status'

# The test cluster's programs and images. `test-cluster` installs them too if they are missing.
testbed: .venv/.pinned
	PYTHONPATH=tests/cluster $(BIN)/python -m testbed install

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd labextension && npm run --silent lint

# Each of these can also be run alone, as in `make bench BENCHMARKS=training`.
BENCHMARKS ?= startup training search pipelines views scale cluster
bench: compiled .venv/peers .venv/kubeflow-peers
	for name in $(filter-out cluster,$(BENCHMARKS)); do \
		PYTHONPATH=tests $(BIN)/python benchmarks/$$name.py || exit; done
	$(if $(filter cluster,$(BENCHMARKS)), \
		$(WITH_CLUSTER) env PYTHONPATH=tests $(BIN)/python benchmarks/cluster.py)

SOAK_SEED ?= 0
soak: export SOAK_SEED := $(SOAK_SEED)
soak: compiled
	SOAK_FAULTS=140 $(BIN)/pytest -s tests/integration/test_soak.py
	SOAK_FAULTS=60 $(WITH_CLUSTER) $(BIN)/pytest -s tests/cluster/test_soak_on_a_cluster.py

# As installing a wheel does. Under PYTHONDONTWRITEBYTECODE, every process would compile it anew.
compiled: $(READY)
	$(BIN)/python -m compileall -q jupyter_mltrain

# Pins the development versions. Add UPGRADE=--upgrade to move them.
lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(UPGRADE) --group dev pyproject.toml --output-file requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==$(UV_VERSION)

.venv/.pinned: $(BIN)/uv requirements-dev.txt
	$(INSTALL) --compile-bytecode --requirement requirements-dev.txt
	touch $@

# What only the benchmarks need, kept out of the tests' sight.
.venv/peers: $(BIN)/uv requirements-dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --target $@ \
		--constraint requirements-dev.txt --group peers
	touch $@

.venv/kubeflow-peers: $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --target $@ \
		--group kubeflow-peers
	touch $@

# Installing builds the front end, and copies it to where Jupyter looks.
$(READY): .venv/.pinned pyproject.toml $(FRONT_END)
	$(INSTALL) --reinstall --editable .
	touch $@

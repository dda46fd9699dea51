PYTHON ?= $(shell command -v python3.11 || echo python3)
UV_VERSION := 0.13.15
BIN := .venv/bin
READY := .venv/.ready
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps

FRONT_END := $(shell find labextension/src -type f) $(wildcard labextension/*.json labextension/*.mjs)
# Starts a three-node Kubernetes for the command, unless TEST_KUBECONFIG names another cluster.
WITH_CLUSTER := $(if $(TEST_KUBECONFIG),,PYTHONPATH=tests/cluster $(BIN)/python -m testbed run)
# For `test-gpu`: a Python whose PyTorch sees a GPU.
ifndef GPU_PYTHON
GPU_PYTHON := $(shell command -v python3)
endif
# Node comes from .venv too.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo lab screenshot test test-quick test-oldest test-backends test-cluster test-package
.PHONY: docs test-gpu test-pytorch test-thorough testbed lint bench soak lock compiled

demo: $(READY)
	$(BIN)/papermill --log-output --no-progress-bar examples/digits.ipynb .venv/demo.ipynb

lab: $(READY)
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) examples/digits.ipynb

screenshot: $(READY)
	PYTHONPATH=tests $(BIN)/python docs/screenshot.py

# Which tests to run, by their marks. The thorough ones are too slow for CI.
MARKS ?= not thorough

# A file's tests share their servers. The slow files come first, so that both workers end together.
PYTEST_ON_TWO_CORES := $(BIN)/pytest -m "$(MARKS)" -n 2 --dist loadfile --no-loadscope-reorder

test: compiled
	$(PYTEST_ON_TWO_CORES) tests/browser tests/integration tests/unit

# What trains nothing and opens no browser.
test-quick: compiled
	$(PYTEST_ON_TWO_CORES) tests/integration/test_notebook.py tests/unit

# Python compiles only the modules that it imports, which is quicker than compiling them all.
PYTEST_IN = PYTHONDONTWRITEBYTECODE= .venv/$(1)/bin/python -m pytest -p no:cacheprovider -rs

# Keras's cases on two workers, and the saving of models, with the oldest supported versions.
# The widget's messages too, as ipykernel 6 takes them in another way.
KERAS_TESTS := tests/integration/test_keras
test-oldest: export SKIPPED_CASES := ^(wide|several|layer_[acdh]|last|random_[3-9])|clip|eager$$|cache|stop
test-oldest: compiled .venv/oldest/.ready
	$(call PYTEST_IN,oldest) $(KERAS_TESTS)_saving.py \
		$(KERAS_TESTS)_matrix.py::test_equals_one_process \
		--deselect '$(KERAS_TESTS)_matrix.py::test_equals_one_process[3-' \
		$(KERAS_TESTS)_backends.py::test_env_gives_a_job_another_backend_than_the_notebooks \
		tests/integration/test_widget_messages.py

# Keras on JAX and PyTorch, where there is no TensorFlow.
test-backends: compiled .venv/backends/.ready
	$(call PYTEST_IN,backends) $(KERAS_TESTS)_backends.py

# PyTorch, Lightning, Accelerate and transformers, in the same environment.
test-pytorch: compiled .venv/backends/.ready
	$(call PYTEST_IN,backends) -m "$(MARKS)" tests/pytorch

# Needs one NVIDIA GPU, and Python 3.11 or later with PyTorch. It builds nothing, and uses no Jupyter.
# If that Python lacks pytest, NumPy, cloudpickle, psutil, PyYAML or threadpoolctl, pip adds them to
# .venv/gpu.
test-gpu:
	$(GPU_PYTHON) tests/gpu/run.py

test-package: $(READY)
	$(BIN)/pytest -m "$(MARKS)" tests/package

test-cluster: compiled
	$(WITH_CLUSTER) sh -c '$(BIN)/pytest tests/cluster -m "($(MARKS)) and not alone" -n 3 --dist loadgroup; \
		status=$$?; $(BIN)/pytest tests/cluster -m "($(MARKS)) and alone" && exit $$status'

test-thorough:
	$(MAKE) test test-pytorch test-cluster test-package test-oldest MARKS=thorough

# The test cluster's programs and images. `test-cluster` installs them too if they are missing.
testbed: .venv/.pinned
	PYTHONPATH=tests/cluster $(BIN)/python -m testbed install

# The manual, as a site in .venv/site.
docs: $(READY)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . .venv/site

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd labextension && npm run --silent lint

# Each of these can also be run alone, as in `make bench BENCHMARKS=training`. One that fails does
# not keep the others from running.
BENCHMARKS ?= startup training pytorch checkpoints search pipelines reads views listing scale variables cluster
bench:
	$(MAKE) --keep-going --jobs 1 $(addprefix bench-,$(BENCHMARKS))

BENCH_PYTHON = PYTHONPATH=tests $(BIN)/python
bench-pytorch: BENCH_PYTHON = PYTHONPATH=tests .venv/backends/bin/python
bench-cluster: BENCH_PYTHON = $(WITH_CLUSTER) env PYTHONPATH=tests $(BIN)/python
bench-%: compiled .venv/peers .venv/kubeflow-peers .venv/backends/.ready
	$(BENCH_PYTHON) benchmarks/$*.py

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
		$(UPGRADE) --group dev pyproject.toml --overrides tests/environments/overrides.txt \
		--output-file requirements-dev.txt
	for name in oldest backends; do \
		$(BIN)/uv pip compile --quiet --python-platform linux --python-version 3.11 --no-header \
			--no-annotate $(UPGRADE) --group $$name pyproject.toml \
			--excludes tests/environments/borrowed.txt \
			--output-file tests/environments/$$name.txt || exit; done

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==$(UV_VERSION)

.venv/.pinned: $(BIN)/uv requirements-dev.txt
	$(INSTALL) --compile-bytecode --requirement requirements-dev.txt
	touch $@

# PyTorch is large, so it is borrowed from the test cluster's image, if `make testbed` has run.
TESTBED_HOME ?= /var/tmp/mltrain-testbed
TORCH_PYTHON := $(wildcard $(TESTBED_HOME)/images/torch/bin/python)
BASE_OF_oldest := --python $(BIN)/python
BASE_OF_backends := $(if $(TORCH_PYTHON),--python $(TORCH_PYTHON) --system-site-packages,$(BASE_OF_oldest))

# These take the project from this folder, as installing it would build the front end again.
.PRECIOUS: .venv/%/.ready
.venv/%/.ready: tests/environments/%.txt $(BIN)/uv
	$(BIN)/uv venv --quiet --clear $(BASE_OF_$*) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --no-deps --requirement $<
	echo $(CURDIR) > $$(echo $(@D)/lib/*/site-packages)/project.pth
	printf '#!/bin/sh\nexec %s -m jupyter_mltrain "$$@"\n' $(CURDIR)/$(@D)/bin/python > $(@D)/bin/mltrain
	chmod +x $(@D)/bin/mltrain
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

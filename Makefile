PYTHON ?= python3
BIN := .venv/bin
LIGHT := .tools/light
WHEEL_TOOLS := .tools/wheel
# An editable install is made again when these change, as it compiles the C among them.
BUILT_FROM := pyproject.toml $(wildcard setup.py) $(shell find simlog -name '*.[ch]')

# The tests start thousands of processes. Without cached bytecode, each would compile simlog anew.
check test stress: export PYTHONDONTWRITEBYTECODE :=

# `make check` runs all tests but these, and those marked `heavy`.
NOT_CORE := agreement arrays cli cluster export foreign ranks scenes session tf tools viewer \
	data/test_channels.py data/test_dataloader.py \
	summary/test_browser.py summary/test_frameworks.py summary/test_tensorboard.py \
	test_api.py test_docs.py test_losses.py test_metrics.py

define lint_with
$(1)/bin/ruff check .
$(1)/bin/ruff format --check .
$(1)/bin/lint-imports
$(1)/bin/python scripts/check_rooms.py simlog
$(1)/bin/mypy --cache-dir=$(1)/mypy-cache
endef

.PHONY: demo docs check test lint lint-page bench stress wheel protos

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable ".[plot,view]"
	touch $@

.venv/docs.stamp: $(BUILT_FROM) requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable . \
		furo myst-parser sphinx sphinx-copybutton
	touch $@

.venv/dev.stamp: $(BUILT_FROM) requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt --editable .
	@# The Well pins an old fsspec that s3fs cannot use. Its other needs are in the requirements.
	$(BIN)/python -m pip install --quiet --no-deps the_well==1.2.0
	touch $@ .venv/docs.stamp

$(LIGHT)/bin/python:
	$(PYTHON) -m venv $(LIGHT)

$(LIGHT)/stamp: $(BUILT_FROM) requirements-check.txt requirements-dev.txt | $(LIGHT)/bin/python
	$(LIGHT)/bin/python -m pip install --quiet --requirement requirements-check.txt --editable .
	touch $@

# make demo SCENE=runs/smoke/sim_000000 resumes that scene.
demo: .venv/demo.stamp
	$(BIN)/python scenes/smoke_plume.py --render $(SCENE)

# Any warning fails it, such as that for a link to a heading that is gone.
docs: .venv/docs.stamp
	rm -rf build/site
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs/site . build/site
	@echo "Open build/site/index.html"

# With CI set, a test that skips fails.
check: $(LIGHT)/stamp
	$(call lint_with,$(LIGHT))
	CI=true $(LIGHT)/bin/python -m pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=loadfile \
		-m "not heavy" $(NOT_CORE:%=--ignore=tests/%)

test: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: .venv/dev.stamp
	$(call lint_with,.venv)

node_modules/stamp: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

# The types and the style of the viewer's page. It needs Node.js. `npm run format` mends the style.
lint-page: node_modules/stamp
	npm run --silent lint

$(WHEEL_TOOLS)/stamp:
	$(PYTHON) -m venv $(WHEEL_TOOLS)
	$(WHEEL_TOOLS)/bin/python -m pip install --quiet --no-compile \
		abi3audit==0.0.26 auditwheel==6.8.2 build==1.6.1 patchelf==0.19.3.0
	touch $@

# One wheel in dist/ for Python 3.11 and later, on Linux. auditwheel fails if the core is missing.
wheel: export PATH := $(abspath $(WHEEL_TOOLS))/bin:$(PATH)
wheel: $(WHEEL_TOOLS)/stamp
	rm -rf build/wheel dist
	$(WHEEL_TOOLS)/bin/python -m build --outdir build/wheel
	$(WHEEL_TOOLS)/bin/auditwheel repair --wheel-dir dist build/wheel/*.whl
	$(WHEEL_TOOLS)/bin/abi3audit --strict --summary dist/*.whl

# PyPI's h5py and ADIOS2 are built without MPI.
.tools/parallel:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" -c conda-forge \
		python=3.11 mpich mpi4py 'h5py=*=mpi_mpich*' 'adios2=*=mpi_mpich*'

# make bench ONLY="frames summaries" runs those groups alone.
bench: .venv/dev.stamp | .tools/parallel
	$(BIN)/python -m benchmarks $(ONLY)

# Needs Linux with user namespaces, for the small file system that it fills, and Clang's libFuzzer.
# make stress SCALE=10 runs 8,000 kills and 80,000 flipped bits.
SCALE ?= 1
stress: export PYTHONPATH = .
stress: .venv/dev.stamp
	$(BIN)/python -m pip install --quiet atheris==3.0.0
	$(BIN)/python tests/stress/faults.py --scale $(SCALE)
	$(BIN)/python tests/stress/restarts.py
	$(BIN)/python tests/stress/ranks.py
	$(BIN)/python tests/stress/sessions.py
	$(BIN)/python tests/stress/fuzz.py
	tests/stress/fuzz-tiles

# Code from this generator loads under every protobuf runtime from 4.25 on. It needs Python 3.11 or 3.12.
.tools/protoc/bin/python:
	$(PYTHON) -m venv .tools/protoc
	$@ -m pip install --quiet grpcio-tools==1.62.3 "setuptools<80"

protos: .tools/protoc/bin/python
	$< -W ignore -m grpc_tools.protoc --proto_path=protos --python_out=. --pyi_out=. protos/simlog/proto/*.proto

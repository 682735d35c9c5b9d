PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench stress protos

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable ".[plot]"
	touch $@

.venv/dev.stamp: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt --editable .
	@# The Well pins an old fsspec that s3fs cannot use. Its other needs are in the requirements.
	$(BIN)/python -m pip install --quiet --no-deps the_well==1.2.0
	touch $@

# make demo SCENE=runs/smoke/sim_000000 resumes that scene.
demo: .venv/demo.stamp
	$(BIN)/python scenes/smoke_plume.py --render $(SCENE)

test: .venv/dev.stamp
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ONLY="frames summaries" runs those groups alone.
bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ONLY)

# Needs Linux with user namespaces, for the small file system that it fills.
stress: .venv/dev.stamp
	$(BIN)/python -m pip install --quiet atheris==3.0.0
	$(BIN)/python tests/stress/faults.py
	$(BIN)/python tests/stress/fuzz.py

# Code from this generator loads under every protobuf runtime from 4.25 on. It needs Python 3.11 or 3.12.
.tools/protoc/bin/python:
	$(PYTHON) -m venv .tools/protoc
	$@ -m pip install --quiet grpcio-tools==1.62.3 "setuptools<80"

protos: .tools/protoc/bin/python
	$< -W ignore -m grpc_tools.protoc --proto_path=protos --python_out=. --pyi_out=. protos/simlog/proto/*.proto

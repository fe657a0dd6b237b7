# Each target makes .venv itself. PYTHON must be 3.11 or later.
PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
# Python then compiles only the modules that are used, once; pip would compile them all.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt
PROTOS := $(wildcard proto/svmserve/v1/*.proto)
protoc = $(BIN)/python -m grpc_tools.protoc -Iproto --python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1) $(PROTOS)
# The Open Inference Protocol gets a descriptor and no stubs, which would clash with its clients' own.
OIP := svmserve/server/oip/inference.binpb
describe = $(BIN)/python -m grpc_tools.protoc -Iproto --descriptor_set_out=$(1) proto/inference/inference.proto

.PHONY: help demo test lint format proto check-stubs benchmark
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: .venv/.runtime ## Train a model on real data, serve it and call it
	$(BIN)/svmserve demo

test: lint ## Run every check, then the tests; ARGS goes to pytest
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

lint: .venv/.dev check-stubs ## Check style, types, import rules and the proto
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto

format: .venv/.dev ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

proto: .venv/.dev ## Regenerate the gRPC stubs
	$(call protoc,service)
	$(call describe,service/$(OIP))

check-stubs: .venv/.dev ## Fail if the stubs are not what the proto generates
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call protoc,"$$fresh") && \
	$(call describe,"$$fresh/oip.binpb") && \
	{ diff -r -x __init__.py -x __pycache__ service/svmserve/v1 "$$fresh/svmserve/v1" && \
	  cmp service/$(OIP) "$$fresh/oip.binpb" || \
	  { echo "The gRPC stubs are stale: run 'make proto' and commit them." >&2; exit 1; }; }

benchmark: .venv/.runtime ## Time training beside scikit-learn and sklearnex; ARGS goes to the benchmark
	$(BIN)/python -m benchmarks.training $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("svmserve needs Python 3.11 or later: run make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime

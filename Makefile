PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# vLLM is installed only where it has a GPU to run on.
EXTRAS := $(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),[vllm])
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-servers test-vllm lint

demo: $(VENV)/.product
	@$(BIN)/tinyops demo

test: $(VENV)/.tools
	$(BIN)/pytest

test-servers: $(VENV)/.tools
	$(BIN)/pytest -m servers

test-vllm: $(VENV)/.tools
	$(BIN)/pytest -m vllm

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.product: pyproject.toml constraints.txt
	@echo "Installing tinyops into $(VENV). This takes a few minutes, once."
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable '.$(EXTRAS)'
	@touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) --editable '.[test,lint]'
	@touch $@

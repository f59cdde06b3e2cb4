PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

.PHONY: demo app test test-slow lint install gpu-check

demo: $(INSTALLED)
	$(BIN)/cmc-eval demo

app: $(INSTALLED)
	$(BIN)/python spaces_app/app.py

test: $(INSTALLED)
	$(PYTEST) -m "not slow and not install"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=spaces_app:examples/plugin/src $(BIN)/lint-imports

gpu-check: $(INSTALLED)
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu_check.py

install: $(INSTALLED)

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo generated test test-gpu

demo: .venv/installed
	$(BIN)/soup-hub demo

generated: .venv/installed-dev
	$(BIN)/python -m scripts.generate

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/mypy --cache-dir .mypy_cache/init soup_hub/__init__.py  # which its stub hides from the first run
	$(BIN)/python -m compileall -q soup_hub  # or, where Python writes no bytecode, every subprocess compiles it
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-gpu: .venv/installed-dev
	$(BIN)/pytest -q -m gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

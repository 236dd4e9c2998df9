PYTHON ?= python3
VENV ?= .venv
MARKS ?= not slow
BIN := $(VENV)/bin
LOWEST_PYTHON ?= python3.11
# Between them, these use every required dependency.
LOWEST_TESTS := tests/core tests/test_config_parser.py tests/test_schemes.py \
	tests/datasets/test_files.py tests/datasets/test_hdf5.py tests/datasets/test_json_lines.py \
	tests/datasets/test_text.py tests/fingerprint/test_files.py tests/parallel/test_faults.py \
	tests/preprocess/test_api.py tests/preprocess/test_writers.py \
	tests/readers/test_arrays.py tests/readers/test_hdf5.py tests/storage/test_format.py \
	tests/storage/test_nested.py tests/watching/test_calls.py

.PHONY: demo test test-lowest test-python lint docs bench clean

demo: $(VENV)/.demo
	$(BIN)/python scripts/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup -m "$(MARKS)" $(ARGS)

# Pins each required dependency to its lowest allowed version, so pip fails if a floor cannot be met.
test-lowest:
	$(LOWEST_PYTHON) -m venv --clear .venv-lowest
	$(LOWEST_PYTHON) -c 'import tomllib; \
		print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
		| sed 's/>=/==/' > .venv-lowest/floors.txt
	.venv-lowest/bin/python -m pip install --quiet --requirement .venv-lowest/floors.txt \
		--editable ".[cloud,hdf5plugin,ml-dtypes,opencv,parquet,sparse]" \
		hypothesis pandas pytest pytest-timeout pytest-xdist
	.venv-lowest/bin/python -m pytest $(LOWEST_TESTS) $(ARGS)

# What depends on Python's version, with few packages, since a new Python has wheels for few.
# Only here is tokenizers 1.0 tested, since transformers needs an older one.
test-python: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[cloud,image,sparse,xarray]" \
		opencv-python-headless absl-py hypothesis pandas pydantic pytest pytest-timeout pytest-xdist "tokenizers>=1"
	$(BIN)/python -m pytest tests/fingerprint tests/watching tests/preprocess/test_staleness.py \
		--ignore tests/fingerprint/test_public.py \
		tests/transformers/test_tokenizing.py::test_tokenizers_1_truncates_but_never_pads_and_an_edit_is_noticed \
		"tests/test_docs.py::test_every_block_runs_or_says_why_not[README.md]"

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.bench
	$(BIN)/python -m scripts.bench $(ARGS)

clean:
	rm -rf $(VENV) .venv-lowest build dist site *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fuel_stream needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that a target installs only what it needs.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

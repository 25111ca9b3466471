PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
ASV := cd asv_benchmarks && $(BIN)/asv
BASE ?= $(shell cat .ci/baseline)
RANGE ?= $(BASE)..HEAD
BENCH ?= .

.PHONY: demo test quality predictions test-versions test-windows test-arm lint bench bench-history bench-guard compare compare-defaults compare-real cores asv-machine

demo: $(VENV)/has-demo
	$(BIN)/python examples/colour_segmentation.py demo.png

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --ignore tests/test_checked.py
	$(BIN)/python -m coverage run -m pytest -q tests/test_checked.py
	$(BIN)/python -m coverage report

quality: $(VENV)/has-dev
	$(BIN)/python asv_benchmarks/check_quality.py

predictions: $(VENV)/has-dev
	$(BIN)/python asv_benchmarks/check_predictions.py

test-versions:
	.ci/versions

test-windows:
	.ci/windows

test-arm:
	.ci/arm

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: asv-machine
	$(ASV) run --python=same --show-stderr --bench '$(BENCH)'

bench-history: asv-machine
	$(ASV) run --steps 10 --skip-existing-successful --show-stderr --bench '$(BENCH)' '$(RANGE)'
	$(ASV) publish
	@echo "View it with: $(PYTHON) -m http.server --bind 127.0.0.1 -d asv_benchmarks/.asv/html"

bench-guard: asv-machine
	$(BIN)/python asv_benchmarks/guard.py '$(BASE)'

compare: $(VENV)/has-demo
	$(BIN)/python asv_benchmarks/compare.py $(ARGS)

compare-defaults: $(VENV)/has-demo
	$(BIN)/python asv_benchmarks/compare_defaults.py $(ARGS)

compare-real: $(VENV)/has-test
	$(BIN)/python asv_benchmarks/compare_real.py $(ARGS)

cores: $(VENV)/has-demo
	$(BIN)/python asv_benchmarks/cores.py $(ARGS)

asv-machine: $(VENV)/has-dev
	@$(ASV) machine --yes > /dev/null

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

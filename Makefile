PYTHON ?= python3
CUDA ?= cuda13
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python

.PHONY: train test lint notebooks bench bench-gpu policy detector

train: .venv/installed
	$(BIN)/python -m training.ppo $(ARGS)

test: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

notebooks: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" MJX_MM_QUICK=1 $(BIN)/pytest --nbmake --nbmake-timeout 900 notebooks

bench: .venv/installed
	$(BIN)/mjx-mm bench cpu gym frame-skip mjx scale tidy render
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.vision_step
	$(BIN)/python -m benchmarks.ours

bench-gpu: .venv/installed
	$(INSTALL) "jax[$(CUDA)]"
	$(BIN)/python -m benchmarks.accelerator $(ARGS)

# Remakes the policies that ship in the package, and the README's picture.
policy: .venv/installed
	$(BIN)/python -m training.ppo --out runs/shipped --seed 0
	cp runs/shipped/policy.onnx mjx_mm/policies/lekiwi.onnx
	for robot in lekiwi so101; do \
	  $(BIN)/python -m training.ppo --out runs/shipped-$$robot-tidy --seed 0 --task tidy --robot $$robot && \
	  cp runs/shipped-$$robot-tidy/policy.onnx mjx_mm/policies/$${robot}_tidy.onnx || exit 1; \
	done
	$(BIN)/mjx-mm record --video runs/shipped/lekiwi.gif --size 360 240 --fps 7
	cp runs/shipped/lekiwi.gif docs/lekiwi.gif

detector: .venv/installed
	$(BIN)/python -m training.vision --out runs/shipped-detector
	cp runs/shipped-detector/detector.onnx mjx_mm/perception/detector.onnx

# Any Python can install uv. uv then finds or downloads the version in .python-version.
$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/installed
	$(INSTALL) --compile-bytecode --editable ".[dev]"
	touch $@

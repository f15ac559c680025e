PYTHON ?= python3
VENV ?= .venv
PROVIDER ?= CUDAExecutionProvider
BIN := $(VENV)/bin

.PHONY: demo test lint test-gpu test-models zoo bench bench-cost sweep docs

# torch comes first and by exact version, so that nothing else pulls in another build.
$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[cpu,demo,dev]"
	touch $@

demo: $(VENV)/.ready
	$(BIN)/python examples/demo.py

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

# onnxruntime and onnxruntime-gpu share a folder, so the GPU build gets an environment of its own.
.venv-gpu/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install -q -e ".[gpu,dev]" onnxruntime-ep-webgpu
	touch $@

test-gpu: .venv-gpu/.ready
	.venv-gpu/bin/pytest -q tests/gpu tests/patterns/test_recipes.py -k "cuda_models or cures" --device cuda --provider $(PROVIDER)

bench: $(VENV)/.ready
	$(BIN)/python benchmarks/speed.py --docs docs/benchmarks.md --chart docs/benchmarks.svg

sweep: $(VENV)/.ready
	$(BIN)/python benchmarks/sweep.py --jobs 2 --docs docs/operators.md

.venv-models/.ready: pyproject.toml benchmarks/models/requirements.txt
	$(PYTHON) -m venv .venv-models
	.venv-models/bin/pip install -q -r benchmarks/models/requirements.txt -e ".[cpu,demo]" pytest hypothesis expecttest
	touch $@

test-models: .venv-models/.ready
	OMP_NUM_THREADS=1 .venv-models/bin/pytest -q tests/patterns -k "torchvision or torchaudio"
	.venv-models/bin/python benchmarks/export_models.py --docs docs/models.md

# An interrupted run goes on from out/zoo.jsonl.
zoo: .venv-models/.ready
	OMP_NUM_THREADS=1 .venv-models/bin/python benchmarks/zoo --jobs 2 --results out/zoo.jsonl --docs docs/zoo.md

bench-cost: .venv-models/.ready
	.venv-models/bin/python benchmarks/cost.py --docs docs/benchmarks.md

docs: $(VENV)/.ready
	$(BIN)/mkdocs build --strict

PYTHON ?= python3
BIN := .venv/bin
EDITABLE := --config-settings editable_mode=strict --editable
# vLLM is installed where there is an NVIDIA GPU.
EXTRAS ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo dev,vllm || echo dev)

# The editable install is a tree of links, so it is redone when a file is added or removed.
FILES := $(shell find scripts rl buffers envs -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
INSTALLED := .venv/installed-$(EXTRAS)-$(FILES)

.PHONY: run test test-vllm test-gpu bench lint install install-vllm

run: install
	$(BIN)/accelerate launch scripts/train.py --task circle-packing $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

test-vllm: install-vllm
	.venv-vllm/bin/pytest -m vllm $(shell grep -rl --include='*.py' mark.vllm tests) $(ARGS)

test-gpu: install
	$(BIN)/pytest -m gpu --capture=no --durations=0 $(ARGS)

bench: install .venv-peers/built
	@$(BIN)/python benchmarks/run.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .venv && bin/mypy --config-file ../pyproject.toml -p upslope

install: $(INSTALLED)

install-vllm: .venv-vllm/installed-$(FILES)

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt $(EDITABLE) '.[$(EXTRAS)]'
	@rm -f .venv/installed-* && touch $@

.venv-vllm/built: pyproject.toml constraints.txt tests/vllm-env.sh
	PYTHON=$(PYTHON) tests/vllm-env.sh && touch $@

.venv-vllm/installed-$(FILES): .venv-vllm/built
	.venv-vllm/bin/pip install --quiet --no-deps $(EDITABLE) .
	@rm -f .venv-vllm/installed-* && touch $@

.venv-peers/built: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install --quiet --constraint constraints.txt --requirement benchmarks/peers.txt && touch $@

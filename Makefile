PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
CONTRACT ?= .venv-contract
# The contract tests that start no Ray, and take about a minute each.
CONTRACT_IN_CI := vllm router_replay megatron_packing uvloop
OUTSIDE := gem openenv verifiers
PACKAGE_gem := gem-llm>=0.1,<0.2
PACKAGE_openenv := openenv>=0.10,<0.11
PACKAGE_verifiers := verifiers>=0.4,<0.5
SYSTEM_PACKAGES := PYTHON=$(or $(wildcard $(BIN)/python),$(PYTHON)) scripts/system-packages

# Modules are compiled as they are first imported, which is far fewer than are installed.
unexport PYTHONDONTWRITEBYTECODE

# Two installs at once would fight over apt's lock, or over .venv.
.NOTPARALLEL:

.PHONY: demo programs test test-quick test-methods lint benchmarks contract test-environments gpu-check gpu-kit

# .venv has no vLLM, so the demo keeps to the CPU on a machine with a GPU too.
demo: .venv/.installed
	$(BIN)/verl-agentic train demo backend=cpu $(ARGS)

# Installs those that are missing, with apt.
programs:
	@$(SYSTEM_PACKAGES) venv compiler bubblewrap chromium java

test: programs lint $(CONTRACT)/.installed
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder $(ARGS)
	printf '%s\n' $(CONTRACT_IN_CI:%=tests/contract/test_%.py) | CONTRACT=1 xargs -P 2 -n 1 $(CONTRACT)/bin/pytest -q

test-quick: .venv/.installed-dev
	$(BIN)/pytest -m "not slow" tests/data tests/training tests/rollout tests/runs $(ARGS)

test-methods: programs .venv/.installed-dev
	METHODS=all $(BIN)/pytest tests/end_to_end/test_methods.py tests/end_to_end/test_searchers.py tests/task_writers tests/benchmarks tests/conformance/test_combinations.py $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmarks: programs .venv/.installed-dev
	$(BIN)/python benchmarks/run.py $(ARGS)

# Tests against the real vLLM and Megatron, and the core on the torch and transformers that they pin. About 11 GB.
# Each file gets a process, as vLLM fixes its platform when it is first imported.
contract: $(CONTRACT)/.installed
	for file in tests/contract/test_*.py; do CONTRACT=1 $(CONTRACT)/bin/pytest $$file $(ARGS) || exit; done
	$(CONTRACT)/bin/pytest -m "not slow" tests/data tests/training tests/rollout tests/runs
	$(CONTRACT)/bin/pytest tests/packing tests/losses tests/cpu_inference tests/test_private_names.py

# Tests against GEM, OpenEnv and verifiers. Their pins clash, so each has a virtual environment. About 650 MB.
# It also runs the conformance checks that are too slow for CI.
test-environments: programs .venv/.installed-dev $(OUTSIDE:%=.venv-%/.outside)
	ENVIRONMENTS=1 $(BIN)/pytest tests/environments/own_python $(ARGS)

# Runs in the environment that you train in, which has the `vllm` or `megatron` extra.
gpu-check:
	$(PYTHON) -m verl_agentic gpu-check $(ARGS)

# Builds ./gpu-kit, to copy to a GPU machine that has torch, peft and triton.
gpu-kit: .venv/.installed
	$(BIN)/python -m benchmarks.gpu_kit.build $(ARGS)

$(CONTRACT)/.installed: pyproject.toml
	@$(SYSTEM_PACKAGES) venv
	$(PYTHON) -m venv $(CONTRACT)
	$(CONTRACT)/bin/pip install --quiet uv
	$(CONTRACT)/bin/uv pip install --quiet --python $(CONTRACT) --editable ".[vllm]" "megatron-core<0.19" httpx hypothesis pytest pytest-xdist
	$(CONTRACT)/bin/uv pip install --quiet --python $(CONTRACT) --no-deps "trl>=1.20"  # The tests read its chat templates.
	touch $@

.venv-%/.outside: Makefile | .venv/.installed-dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* "$(PACKAGE_$*)"
	touch $@

# torch goes first, so that no other package chooses its version.
.venv/.torch:
	@$(SYSTEM_PACKAGES) venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $(TORCH)
	touch $@

.venv/.installed: .venv/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv is minutes faster, but doesn't read pip's settings, such as a mirror. The sandbox can't write compiled modules.
.venv/.installed-dev: .venv/.torch pyproject.toml
	@$(SYSTEM_PACKAGES) compiler
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --editable ".[dev]" || $(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q -j0 .venv/lib/*/site-packages/numpy
	touch $@ .venv/.installed

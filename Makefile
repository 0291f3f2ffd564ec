PYTHON ?= python3
PYTHON_VERSION ?= $(shell cat .python-version)
UV := .tools/bin/uv
KERNELRANK := .venv/bin/kernelrank

.PHONY: setup run demo test test-gpu lint lock

setup: .venv/installed
	$(KERNELRANK) install-deps

run: setup
	$(KERNELRANK) serve $(ARGS)

demo: setup
	$(KERNELRANK) demo $(ARGS)

test: .venv/installed
	$(KERNELRANK) install-deps --tests
	.venv/bin/pytest --numprocesses 3 --dist worksteal

test-gpu: .venv/installed
	$(KERNELRANK) install-deps --gpu-tests
	.venv/bin/pytest --gpu --numprocesses 3 tests/worker tests/reference

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.12 --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements.lock

.venv/installed: .python-version pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON_VERSION) .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --requirement requirements.lock --editable .
	touch $@

$(UV):
	scripts/bootstrap.sh $(PYTHON) .tools

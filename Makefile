PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test gpu lint
install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/unimove demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'there is no GPU'"
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks.speed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

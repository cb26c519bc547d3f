PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint pytest reference

install: .venv/installed

# pip compiles on one core, and also what is seldom imported. A few files are not valid Python.
SELDOM := /(tests?|testing|_inductor|moto|databricks|mlflow|pip|ray/(serve|llm)|transformers/models)/
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '$(SELDOM)' .venv/lib || true
	touch $@

demo: install
	$(BIN)/rlsys demo

test: install
	$(MAKE) --jobs 2 --keep-going lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Tests start hundreds of processes, which should not each compile what they import. With the
# workers' hash seed, no environment has to be tried again in a new Python.
pytest: install
	PYTHONDONTWRITEBYTECODE= PYTHONHASHSEED=0 $(BIN)/pytest --numprocesses 3 --dist loadgroup --durations 10

reference: install
	$(BIN)/python -m rlsys.commands.jobs > docs/jobs.md

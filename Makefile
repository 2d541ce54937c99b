PYTHON ?= python3
PORT ?= 3000

export DAGSTER_DISABLE_TELEMETRY = 1
export DO_NOT_TRACK = 1
export GX_ANALYTICS_ENABLED = false
export PYTHONWARNINGS = ignore:PySpark does not yet fully support

.PHONY: demo ui test test-pandas2 test-floors lint

demo: .venv/example .dagster_home/dagster.yaml
	DAGSTER_HOME="$(CURDIR)/.dagster_home" .venv/bin/python -m example_project.demo

ui: .venv/example .dagster_home/dagster.yaml
	DAGSTER_HOME="$(CURDIR)/.dagster_home" PATH="$(CURDIR)/.venv/bin:$$PATH" \
		dagster dev --workspace workspace.yaml --host 127.0.0.1 --port $(PORT)

test: .venv/test
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile

test-pandas2: .venv/test .venv-pandas2/ready
	.venv-pandas2/bin/python -m pytest --numprocesses 2 --dist loadfile tests/orchestration tests/dataset tests/checks/roles \
		tests/checks/rows/test_duplicate_rows.py tests/test_audit.py tests/test_policy.py tests/test_verdict.py

test-floors: .venv-floors/ready
	.venv-floors/bin/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/test .venv/lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

# Each file marks one dependency group of pyproject.toml as installed.
.venv/example .venv/test .venv/lint: .venv/%: pyproject.toml | .venv/bin/uv
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv --editable . --group $*
	touch $@

.venv-pandas2/ready: pyproject.toml | .venv/bin/uv
	.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .venv-pandas2
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv-pandas2 --editable . --group pandas2
	touch $@

# The oldest releases that pyproject.toml allows, of the libraries that change fastest.
.venv-floors/ready: pyproject.toml | .venv/bin/uv
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python .venv-floors
	grep -oE '(dagster|great-expectations|narwhals|polars|sqlglot)>=[0-9.]+' pyproject.toml | sed 's/>=/==/' \
		> .venv-floors/floors.txt
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv-floors --editable . --group test \
		--constraints .venv-floors/floors.txt
	touch $@

.dagster_home/dagster.yaml: example_project/dagster.yaml
	mkdir -p $(@D)
	cp $< $@

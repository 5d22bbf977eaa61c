python := ".venv/bin/python"

# List the recipes.
default:
    @just --list

# Make .venv, with the package and its development tools.
install:
    python3 -m venv .venv
    {{python}} -m pip install -q -e ".[dev]"

# Run a search on a shipped task or a task file.
search task="wave" *flags:
    {{python}} -m agentloop search {{task}} {{flags}}

# Write a run's page.
report run:
    {{python}} -m agentloop report {{run}}

# Run one of studies/, or go on with it.
study name="builtin" *flags:
    {{python}} -m agentloop study studies/{{name}}.toml {{flags}}

# Run the tests, in two processes.
test *flags:
    {{python}} -m pytest -n 2 {{flags}}

# A short search against a small real model on loopback.
test-local-llm:
    PYTHON={{python}} bash tests/llm/local_model.sh

# Check style, types and the direction of imports.
lint:
    .venv/bin/ruff check .
    .venv/bin/ruff format --check .
    .venv/bin/mypy
    .venv/bin/lint-imports

# Write the page that is made from the catalogue.
docs:
    {{python}} -m agentloop.spec.manual > docs/components.md

# Everything that CI runs.
ci:
    bash .ci/run

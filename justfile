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

test *flags:
    {{python}} -m pytest {{flags}}

# A short search against a small real model on loopback.
test-local-llm:
    PYTHON={{python}} bash tests/llm/local_model.sh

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

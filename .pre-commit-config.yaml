# The checks of `make lint`, run before each commit. The hooks use the tools that `make lint` has installed in .venv, so
# they have the releases pinned in constraints.txt, and pre-commit downloads nothing. CONTRIBUTING.md has the set-up.
#
# Each hook checks the whole project, as `make lint` does, because a change to one file can break another.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check .
        language: system
        pass_filenames: false
        always_run: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --check .
        language: system
        pass_filenames: false
        always_run: true
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        pass_filenames: false
        always_run: true
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        pass_filenames: false
        always_run: true

# The hooks run the tools that scripts/setup installs into .venv, so they match CI and download nothing.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude --fix
        language: unsupported
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: ^(hetaug_pl/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: .venv/bin/lint-imports
        language: unsupported
        files: ^(hetaug_pl/.*\.py|pyproject\.toml)$
        pass_filenames: false

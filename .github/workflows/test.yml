name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: minio
          create-args: --channel conda-forge minio-server
      - name: Install an emulator and cross compilers
        if: runner.arch == 'X64'
        run: |
          sudo apt-get update
          sudo apt-get install --yes qemu-user gcc-{aarch64-linux-gnu,arm-linux-gnueabihf,i686-linux-gnu}
      - run: uv sync --locked --compile-bytecode
      - run: uv run ruff check . && uv run ruff format --check . && uv run mypy && uv run lint-imports
      - run: uv run pytest
        shell: bash -el {0} # a login shell, which has MinIO on its path

name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python-version: ["3.11", "3.13"]
    env:
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python-version }}
      - run: .ci/run

  models:
    uses: ./.github/workflows/model-matrix.yml
    with:
      install: .[images,text]
      shards: 3
      name: ${{ github.event_name == 'schedule' && 'nightly' || 'matrix' }}
      select: ${{ github.event_name == 'schedule' && '--with nightly' || '' }}

name: versions

on:
  schedule:
    - cron: "17 3 * * 1"
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  matrix:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        session:
          - torch(2.9)
          - torch(2.13)
          - torch(2.16)
          - lowest
          - helpers(2.7)
          - helpers(2.8)
          - legacy
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: | # nox itself runs on the last one
            3.8
            3.10
            3.13
            3.11
      - run: pip install "nox[uv]"
      - run: nox -s "${{ matrix.session }}"

# UNTESTED: this workflow has never been run, nor has any bundle on real Windows or on macOS.
# It makes a draft release. Try each bundle on its own system before publishing that.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        python: ["3.11", "3.15"]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python run.py test
      - run: .venv/bin/python -m rigs.faulty_driver
      - run: python -m pip wheel --no-deps --wheel-dir dist .
      - if: matrix.python == '3.11'
        uses: actions/upload-artifact@v6
        with:
          name: wheel
          path: dist/*.whl

  rigs:
    strategy:
      fail-fast: false
      matrix:
        rig: [compilers, wine test, wine bundle]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install --yes debootstrap debian-archive-keyring
      - run: python -m pip install --constraint constraints.txt --editable ".[test]"
      - run: sudo env "PATH=$PATH" python -m rigs.${{ matrix.rig }}

  bundle:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, windows-latest, macos-latest]
        include:
          # A Linux bundle needs a glibc as new as its builder's, so build on an old one.
          - os: ubuntu-24.04
            container: python:3.11-bookworm
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v5
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python packaging/bundle/build.py
      - uses: actions/upload-artifact@v6
        with:
          name: bundle-${{ matrix.os }}
          path: dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: [wheel, rigs, bundle]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: >-
          gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
          --notes "The Windows and macOS bundles are unsigned, and no person has tried them."
        env:
          GH_TOKEN: ${{ github.token }}

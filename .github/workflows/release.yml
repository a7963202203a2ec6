# UNTESTED: this workflow has never been run, and nor have the Windows and macOS bundles.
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
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python run.py test
      - run: python -m pip wheel --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  bundle:
    strategy:
      fail-fast: false
      matrix:
        # A Linux bundle needs a glibc as new as its builder's, so build on an old one.
        os: [ubuntu-22.04, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python packaging/bundle/build.py
      - uses: actions/upload-artifact@v4
        with:
          name: bundle-${{ matrix.os }}
          path: dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: [wheel, bundle]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: >-
          gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
          --notes "The Windows and macOS bundles are untested and unsigned."
        env:
          GH_TOKEN: ${{ github.token }}

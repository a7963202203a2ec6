# UNTESTED: this workflow has never been run. Its command has, on local files with random weights.
# It downloads a starter set, and compares Calotype's pictures with stable-diffusion.cpp's.
name: Agreement on published weights

on:
  workflow_dispatch:
    inputs:
      set:
        description: A starter set that `calotype models` lists. Running it accepts its licence.
        default: sd15
      side:
        description: The pictures' side in pixels. A runner without a GPU needs a small one.
        default: "512"
      runner:
        description: The label of a Linux runner. Larger sets need more than a hosted one's disk.
        default: ubuntu-24.04
      device:
        type: choice
        options: [cpu, auto]

permissions:
  contents: read

jobs:
  agreement:
    runs-on: ${{ inputs.runner }}
    env:
      SET: ${{ inputs.set }}
      SIDE: ${{ inputs.side }}
      DEVICE: ${{ inputs.device }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install --yes libvulkan1
      - run: python -m pip install --constraint constraints.txt . cyllama-vulkan==0.7.0
      - run: python -m benchmarks.agreement "$SET" --side "$SIDE" --device "$DEVICE"
      - if: always()
        run: cat agreement/report.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: agreement
          path: |
            agreement/*.png
            agreement/report.md

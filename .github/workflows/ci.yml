name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # Its own server is the oldest that quarry supports.
      image: debian:12
      # Tests kill processes, whose orphans must be reaped, and ThreadSanitizer needs setarch -R.
      options: --init --shm-size 1g --security-opt seccomp=unconfined
    steps:
      - name: Install what the actions need
        run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates git

      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none

      - name: Install nvcc
        run: micromamba create --yes --prefix /opt/cuda --channel conda-forge cuda-nvcc-impl=13.0

      - name: Build and test
        run: |
          git config --global --add safe.directory '*'
          .ci/run
        env:
          NVCC: /opt/cuda/bin/nvcc
          # The repository has no real data sets, so the tests on them are reported as skipped.
          QUARRY_DATA: ""

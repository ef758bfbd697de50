name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      # ThreadSanitizer may turn address randomisation off, which Docker's filter forbids.
      options: --init --security-opt seccomp=unconfined
    timeout-minutes: 60
    steps:
      - name: Install what the checkout and micromamba need
        run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Run every check
        run: |
          git config --global --add safe.directory "$PWD"
          .ci/run

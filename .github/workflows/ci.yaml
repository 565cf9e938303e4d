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

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Checks
            command: .ci/run
          - name: Oldest Kubernetes
            command: FLEETWATCH_TEST_KUBERNETES=1.30 cargo test --workspace --locked
          - name: Newest Kubernetes
            command: FLEETWATCH_TEST_KUBERNETES=1.37.2 cargo test --workspace --locked
          - name: kind
            command: cargo xtask e2e --kind
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The checks compare the libraries with the released commit, and the kind run upgrades from it.
          fetch-depth: 0
      # The newest Kubernetes is built from its Go modules.
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/go/go.mod
          cache: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The tests install their other tools with it.
      - name: Put the runner's conda on PATH
        run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - name: Allow three clusters on one host
        if: matrix.name == 'kind'
        run: sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288
      # The tests unpack promtool from a package.
      - name: Fetch apt's lists
        run: sudo apt-get update -qq
      - run: ${{ matrix.command }}

# A tag such as v0.2.0 makes a release with the binaries, the image, the chart and their checksums.
#
# The image is attached as an archive. If the repository has the variable IMAGE, and the secrets
# REGISTRY_USER and REGISTRY_PASSWORD, it is also pushed there, and the chart names it.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  binary:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - {target: x86_64-unknown-linux-musl, runner: ubuntu-24.04, platform: linux-amd64}
          - {target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {target: x86_64-apple-darwin, runner: macos-15, platform: darwin-amd64}
          - {target: aarch64-apple-darwin, runner: macos-15, platform: darwin-arm64}
    env:
      TARGET: ${{ matrix.target }}
      PLATFORM: ${{ matrix.platform }}
      CARGO_PROFILE_RELEASE_STRIP: symbols
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install a C compiler for musl
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >> "$GITHUB_ENV"
      - name: Build
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
          cargo build --locked --release --package cluster-manager --target "$TARGET"
          tar -czf "cluster-manager-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" LICENSE -C "target/$TARGET/release" cluster-manager
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: cluster-manager-*.tar.gz

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/setup-buildx-action@v3
      - name: Sign in to the registry
        if: vars.IMAGE != ''
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: printenv REGISTRY_PASSWORD | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
      - name: Make the image, the chart and the checksums
        run: deploy/package "${GITHUB_REF_NAME#v}" dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*

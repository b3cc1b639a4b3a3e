name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  binaries:
    # The oldest runner, since the binaries need at least its glibc.
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --release --locked --package sexton
      - run: cargo build --release --locked --package sexton-aws
      - run: cargo build --release --locked --package sexton-openstack
      - run: cargo build --release --locked --package sexton-gce
      - run: .ci/package "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}

  images:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        program: [sexton, sexton-aws, sexton-openstack, sexton-gce]
    env:
      # Set the repository's variable IMAGE_PREFIX to REGISTRY/OWNER.
      IMAGE: ${{ vars.IMAGE_PREFIX }}/${{ matrix.program }}
      PROGRAM: ${{ matrix.program }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build -f deploy/Dockerfile --build-arg PROGRAM -t "$IMAGE:${GITHUB_REF_NAME#v}" .
      - run: docker run --rm "$IMAGE:${GITHUB_REF_NAME#v}" --version
      - run: docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
        env:
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - run: docker push "$IMAGE:${GITHUB_REF_NAME#v}"

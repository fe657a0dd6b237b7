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
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The chart's upgrade is tested from the last release, which is in the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build both images
        run: make image
      - name: Train in one, and serve from the other with a read-only root
        run: |
          docker volume create models
          docker run --rm --read-only --tmpfs /tmp --volume models:/models --volume "$PWD/examples:/examples:ro" \
            --entrypoint sh svmserve \
            -c 'python /examples/digits/digits.py write digits.csv && svmserve train digits.csv --name digits'
          docker run --detach --name server --read-only --tmpfs /tmp --volume models:/models:ro svmserve-server
          timeout 120 sh -c 'until docker exec server python /opt/svmserve/healthcheck.py; do sleep 2; done'
      - name: Show the server's log
        if: failure()
        run: docker logs server

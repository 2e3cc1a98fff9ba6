name: test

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
          persist-credentials: false
      # With the runner's conda, the set-up takes a current glslang and lavapipe from conda-forge.
      - name: Put conda on the path
        run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: make test

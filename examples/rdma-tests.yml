# SPDX-License-Identifier: MIT
# A GitHub Actions workflow that tests RDMA code with no card. Copy it to .github/workflows/, keep
# bareverbs as a submodule in third_party/bareverbs, and put your own commands in the last two steps.
name: RDMA tests
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        options:
          - --link ib
          - --link roce --fault seed=1
          - --link roce --fault seed=2,loss=1%,reorder=1%
    steps:
      - run: apt-get update && apt-get install -y ca-certificates git make
      - uses: actions/checkout@v4
        with:
          submodules: true
      - name: Install bareverbs
        run: make -C third_party/bareverbs install
      - name: Build
        run: make
      - name: Test
        run: bareverbs run --check --require-traffic ${{ matrix.options }} -- make test

name: Check the model

on: pull_request

permissions:
  contents: read

jobs:
  repolint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          lfs: true
          persist-credentials: false
      - uses: OWNER/repolint@0000000000000000000000000000000000000000 # where you got it, and its commit
        with:
          target: model
          tier: deep

name: Publish the model

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  publish:
    runs-on: ubuntu-latest
    environment: hub
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          lfs: true
          persist-credentials: false
      - uses: OWNER/repolint@0000000000000000000000000000000000000000 # where you got it, and its commit
        with:
          target: model
          tier: deep
          upload-to: org/model
          token: ${{ secrets.HF_TOKEN }}
          args: --commit-message "Release"

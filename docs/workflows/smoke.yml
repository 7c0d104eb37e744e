name: Smoke-test the model

on: workflow_dispatch

permissions: {}

jobs:
  smoke:
    runs-on: [self-hosted, linux] # add the label of your GPU runner
    timeout-minutes: 90
    steps:
      - uses: OWNER/repolint@0000000000000000000000000000000000000000 # where you got it, and its commit
        with:
          target: org/model
          tier: smoke
          args: --device cuda --dtype bfloat16

name: repolint
description: Check that a Hugging Face model repo will load, and upload it only if it does.
branding:
  icon: check-circle
  color: yellow

inputs:
  target:
    description: A folder or Hub id; several, one a line.
    default: .
  tier:
    description: static, deep or smoke. The last two install torch and the Hugging Face libraries.
    default: static
  revision:
    description: The revision of a Hub target, or the branch to upload to.
    default: ""
  strict:
    description: Fail on warnings too.
    default: "false"
  trust-remote-code:
    description: Let the deep and smoke tiers run the repo's own code.
    default: "false"
  upload-to:
    description: The Hub id to upload the target folder to, if the check passes.
    default: ""
  token:
    description: A Hub token, for a private or gated repo or an upload.
    default: ""
  args:
    description: More options of `repolint check` or `repolint upload`, split as a shell would and never expanded.
    default: ""
  packages:
    description: More packages to install beside repolint, such as those that the repo's code needs.
    default: ""
  sarif-file:
    description: Where to write the SARIF report. By default it goes to the runner's temporary folder.
    default: ""

outputs:
  verdict:
    description: pass, fail or incomplete.
    value: ${{ steps.check.outputs.verdict }}
  errors:
    description: The number of errors.
    value: ${{ steps.check.outputs.errors }}
  warnings:
    description: The number of warnings.
    value: ${{ steps.check.outputs.warnings }}
  commit:
    description: The commit that the upload made, or else the Hub commit of a lone target.
    value: ${{ steps.check.outputs.commit }}
  sarif-file:
    description: The path of the SARIF report.
    value: ${{ steps.check.outputs.sarif-file }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
      with:
        python-version: "3.11"
        update-environment: false

    - id: install
      name: Install repolint in an environment of its own
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        TIER: ${{ inputs.tier }}
        PACKAGES: ${{ inputs.packages }}
      # -I keeps the workspace, which may hold a stranger's files, off Python's import path.
      run: |
        home=$(mktemp -d "$RUNNER_TEMP/repolint.XXXXXX")
        "$PYTHON" -I -m venv "$home"
        python="$home/bin/python"
        if [ ! -e "$python" ]; then python="$home/Scripts/python.exe"; fi
        case "$TIER" in deep | smoke) extra="[runtime]" ;; *) extra="" ;; esac
        cd "$GITHUB_ACTION_PATH"
        set -f
        # shellcheck disable=SC2086 # a list of words
        "$python" -I -m pip install --quiet --disable-pip-version-check ".$extra" $PACKAGES
        echo "python=$python" >> "$GITHUB_OUTPUT"

    - id: check
      name: Run repolint
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        REPOLINT_TARGET: ${{ inputs.target }}
        REPOLINT_TIER: ${{ inputs.tier }}
        REPOLINT_REVISION: ${{ inputs.revision }}
        REPOLINT_STRICT: ${{ inputs.strict }}
        REPOLINT_TRUST_REMOTE_CODE: ${{ inputs.trust-remote-code }}
        REPOLINT_UPLOAD_TO: ${{ inputs.upload-to }}
        REPOLINT_ARGS: ${{ inputs.args }}
        REPOLINT_SARIF_FILE: ${{ inputs.sarif-file }}
        TOKEN: ${{ inputs.token }}
      run: |
        if [ -n "$TOKEN" ]; then export HF_TOKEN="$TOKEN"; fi
        "$PYTHON" -I -m repolint github-action

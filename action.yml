name: postern
description: Run one step with only the network and files that you grant.
branding: {icon: shield, color: gray-dark}

inputs:
  run:
    description: The step's script. bash runs it inside the sandbox, with -e and pipefail.
    required: true
  allow:
    description: Destinations or requests to grant, one a line, such as GET https://api.example/repos/**.
  deny:
    description: Destinations or requests to refuse whatever is granted, one a line.
  policy:
    description: A policy file, which the other inputs add to.
  read:
    description: Paths to make visible and read-only, one a line.
  write:
    description: >-
      Paths to make writable, one a line. The working directory is writable too, unless policy is set or one of
      these is in the workspace. .git and .github stay read-only unless they are named.
  overlay:
    description: Folders that the script can write, though the runner's copy never changes, one a line.
  with:
    description: Toolchains to make visible as the job has them, one a line. They are git, go, java, node, python and rust.
  env:
    description: Names of variables to pass, or prefixes such as CI_*, one a line.
  secrets:
    description: >-
      Names of variables to pass and to mask in the output, one a line. With NAME@HOST the script gets a placeholder,
      and only requests to HOST get the value. An empty one is skipped with a notice.
  upstream-ca:
    description: A PEM file of authorities that decrypted hosts are verified against, besides the runner's own.
  outputs:
    description: Names that the script may set through $GITHUB_OUTPUT, one a line. They are in the output values.
  variables:
    description: Names of variables that the script may set for later steps through $GITHUB_ENV, one a line.
  labels:
    description: Labels for the result and the log, as KEY=VALUE, one a line.
  log:
    description: A file to append a line for the run to, or syslog.
  timeout:
    description: End the script after this long, such as 10m.
  learn:
    description: Allow every public destination, and record what would be denied.
    default: "false"
  learn-requests:
    description: With learn, hosts whose requests are recorded too, one a line.
  fail-on-denial:
    description: Fail the step if anything was denied.
    default: "false"
  sudo:
    description: Start postern through sudo. If false, it needs unprivileged user namespaces.
    default: "true"
  working-directory:
    description: Where the script starts, and where relative paths start.
    default: .
  binary:
    description: The postern binary to use. Without it, the action builds postern with the runner's Go.

outputs:
  result:
    description: The path of the run's result, in JSON.
    value: ${{ steps.postern.outputs.result }}
  binary:
    description: The path of postern, for later steps.
    value: ${{ steps.postern.outputs.binary }}
  values:
    description: The declared outputs that the script set, as a JSON object.
    value: ${{ steps.postern.outputs.values }}

runs:
  using: composite
  steps:
    - id: postern
      # Use the system's bash and Python, with no start-up files, because PATH, BASH_ENV and PYTHONPATH
      # may point to files that an earlier step wrote.
      shell: /bin/bash -p {0}
      # Pass inputs as environment variables: an expression in `run` would allow shell injection.
      env:
        POSTERN_INPUT_RUN: ${{ inputs.run }}
        POSTERN_INPUT_ALLOW: ${{ inputs.allow }}
        POSTERN_INPUT_DENY: ${{ inputs.deny }}
        POSTERN_INPUT_POLICY: ${{ inputs.policy }}
        POSTERN_INPUT_READ: ${{ inputs.read }}
        POSTERN_INPUT_WRITE: ${{ inputs.write }}
        POSTERN_INPUT_OVERLAY: ${{ inputs.overlay }}
        POSTERN_INPUT_WITH: ${{ inputs.with }}
        POSTERN_INPUT_ENV: ${{ inputs.env }}
        POSTERN_INPUT_SECRETS: ${{ inputs.secrets }}
        POSTERN_INPUT_UPSTREAM_CA: ${{ inputs.upstream-ca }}
        POSTERN_INPUT_OUTPUTS: ${{ inputs.outputs }}
        POSTERN_INPUT_VARIABLES: ${{ inputs.variables }}
        POSTERN_INPUT_LABELS: ${{ inputs.labels }}
        POSTERN_INPUT_LOG: ${{ inputs.log }}
        POSTERN_INPUT_TIMEOUT: ${{ inputs.timeout }}
        POSTERN_INPUT_LEARN: ${{ inputs.learn }}
        POSTERN_INPUT_LEARN_REQUESTS: ${{ inputs.learn-requests }}
        POSTERN_INPUT_FAIL_ON_DENIAL: ${{ inputs.fail-on-denial }}
        POSTERN_INPUT_SUDO: ${{ inputs.sudo }}
        POSTERN_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        POSTERN_INPUT_BINARY: ${{ inputs.binary }}
        POSTERN_ACTION_REF: ${{ github.action_ref }}
      run: exec /usr/bin/python3 -BEs "$GITHUB_ACTION_PATH/action/step.py"

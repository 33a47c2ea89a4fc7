"""The part of the action that runs under sudo. It reads one postern call as JSON from stdin, and runs it.

sudo replaces PATH and drops tokens. `sudo env TOKEN=...` would show them to ps,
and `sudo --preserve-env=TOKEN` writes them to sudo's log, so the environment comes through stdin.
Closing stdin cancels the run, because the step has no permission to signal a root process.
"""

import json
import os
import select
import subprocess
import sys


def main() -> int:
    call = json.loads(sys.stdin.buffer.readline())
    # LD_* could make root load the job's libraries. SUDO_* identifies the caller, so take it only from sudo.
    env = {name: value for name, value in call["env"].items() if not name.startswith(("LD_", "SUDO_"))}
    env |= {name: value for name, value in os.environ.items() if name.startswith("SUDO_")}

    argv = [call["binary"], "run", "--name", call["name"], *call["args"]]
    run = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL)
    ended = os.pidfd_open(run.pid)
    select.select([ended, sys.stdin], [], [])
    # A run that is still starting cannot be found yet, so repeat `postern stop` until it has ended.
    while not select.select([ended], [], [], 0.1)[0]:
        subprocess.run([call["binary"], "stop", call["name"]], env=env, capture_output=True, check=False)
    status = run.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())

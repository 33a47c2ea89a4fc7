"""The action's other side of sudo. It reads one call from stdin, and runs it.

sudo replaces PATH and drops tokens. `sudo env TOKEN=...` would show them to ps,
and `sudo --preserve-env=TOKEN` writes them to sudo's log, so they come by pipe.
The pipe's end cancels the run, as the step may not signal a process of root's.
"""

import json
import os
import select
import subprocess
import sys


def main() -> int:
    call = json.loads(sys.stdin.buffer.readline())
    # LD_* would choose code for root to run, and only sudo may say who called it.
    env = {name: value for name, value in call["env"].items() if not name.startswith(("LD_", "SUDO_"))}
    env |= {name: value for name, value in os.environ.items() if name.startswith("SUDO_")}

    argv = [call["binary"], "run", "--name", call["name"], *call["args"]]
    run = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL)
    ended = os.pidfd_open(run.pid)
    select.select([ended, sys.stdin], [], [])
    # A run that is still starting cannot be found yet, so ask until it has ended.
    while not select.select([ended], [], [], 0.1)[0]:
        subprocess.run([call["binary"], "stop", call["name"]], env=env, capture_output=True, check=False)
    status = run.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())

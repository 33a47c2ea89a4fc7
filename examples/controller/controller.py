"""A controller that drives the postern binary: one call, its events, and cancellation.

    sudo python3 controller.py DESTINATION COMMAND [ARG...]

Ctrl-C or SIGTERM cancels the call.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def run(policy: Json, argv: list[str], on_event: Callable[[Json], None], cancelled: threading.Event) -> Json:
    """Runs argv under policy. There is a result even if postern refuses the call."""
    name = uuid.uuid4().hex
    events, their_end = os.pipe()
    flags = ["--json", "--quiet", "--name", name, "--policy", "-", "--events", f"/dev/fd/{their_end}"]
    process = subprocess.Popen(
        # The policy and the command are data: no shell sees either.
        ["postern", "run", *flags, "--", *argv],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[their_end],
        start_new_session=True,  # so that Ctrl-C reaches only the controller
    )
    os.close(their_end)  # otherwise the reader would never see end-of-file

    def follow() -> None:
        with open(events, encoding="utf-8") as lines:
            for line in lines:
                on_event(json.loads(line))

    def stop_if_cancelled() -> None:
        # A command can ignore a signal, but not `postern stop`. Repeat the stop, because
        # a run that is still starting cannot be found yet.
        while process.returncode is None:
            if cancelled.wait(0.1):
                subprocess.run(["postern", "stop", name], capture_output=True, check=False)

    threads = [threading.Thread(target=job) for job in (follow, stop_if_cancelled)]
    for thread in threads:
        thread.start()
    output, _ = process.communicate(json.dumps(policy).encode())
    for thread in threads:
        thread.join()
    result: Json = json.loads(output)
    return result


def show(event: Json) -> None:
    # The untrusted command chose the host name, so print it escaped.
    print("event", event["type"], json.dumps(event.get("host") or event.get("address", "")), flush=True)


def main() -> int:
    if len(sys.argv) < 3:
        print(__doc__, file=sys.stderr)
        return 2
    cancelled = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: cancelled.set())

    policy = {"network": {"grants": [sys.argv[1]]}, "limits": {"timeout": "5m"}}
    result = run(policy, sys.argv[2:], show, cancelled)

    for problem in result["errors"]:
        print("error", problem["code"], problem["message"], file=sys.stderr)
    print("result", result["status"], json.dumps(result["stdout"].get("text", "")))
    return int(result["exitCode"])


if __name__ == "__main__":
    sys.exit(main())

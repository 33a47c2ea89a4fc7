"""A controller on the package in clients/python: one call, its events, and cancellation.

    sudo python3 controller.py DESTINATION COMMAND [ARG...]

It calls the server at $POSTERN_SOCKET if that is set, and otherwise starts the binary.
Ctrl-C or SIGTERM cancels the call.
"""

import json
import os
import signal
import sys

import postern


def show(event: postern.Event) -> None:
    # The untrusted command chose the host name, so print it escaped.
    place = event.destination
    print("event", event.type, json.dumps(place.host or place.address if place else ""), flush=True)


def main() -> int:
    if len(sys.argv) < 3:
        print(__doc__, file=sys.stderr)
        return 2
    socket = os.environ.get("POSTERN_SOCKET")
    client = postern.Server(socket) if socket else postern.Binary()
    policy = {"network": {"grants": [sys.argv[1]]}, "limits": {"timeout": "5m", "maxOutput": "1MiB"}}

    stdout = bytearray()
    with client.start(postern.Call(sys.argv[2:], policy)) as run:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: run.cancel())
        for item in run:
            if isinstance(item, postern.Event):
                show(item)
            elif item.stream == "stdout":
                stdout += item.data
        result = run.wait()

    for problem in result.errors:
        print("error", problem.code, problem.message, file=sys.stderr)
    print("result", result.status, json.dumps(stdout.decode(errors="replace")))
    return result.exit_code


if __name__ == "__main__":
    sys.exit(main())

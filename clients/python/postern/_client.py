"""The interface that the server and the binary share."""

from __future__ import annotations

import queue
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from ._values import Call, Error, Event, Json, Output, Problem, Result, as_bytes, read_problems


class Transport(ABC):
    """One streamed call."""

    @abstractmethod
    def receive(self) -> Iterator[Event | Output | Result]:
        """Yields the result last, or raises Error."""

    @abstractmethod
    def send(self, run_id: str, data: bytes | None) -> bool:
        """Sends input, or ends it with None. Returns False if the command takes no more."""

    @abstractmethod
    def update(self, run_id: str, policy: Json) -> Json:
        """Returns postern's report on the new policy, with its errors if it was refused."""

    @abstractmethod
    def stop(self, run_id: str) -> None:
        """Stops the run, unless it has ended."""

    @abstractmethod
    def close(self) -> None:
        """Frees what the call holds, which ends a run that is still live."""


class Run:
    """A call in progress. Iterate over it for its events and output, in one thread.

    Any thread can write, update and cancel. Leaving a `with` block cancels a run that has not ended.
    """

    def __init__(self, transport: Transport, open_stdin: bool) -> None:
        self._transport = transport
        self._items = transport.receive()
        self._early: deque[Event | Output] = deque()
        self._result: Result | None = None
        self._failure: Error | None = None
        self._input: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._stdin_open = open_stdin
        self._live = True

        # Until the command has started, its name may belong to another run, which must get no input and no stop.
        first = self._receive()
        while isinstance(first, Output):
            self._early.append(first)
            first = self._receive()
        if isinstance(first, Event):
            self._early.appendleft(first)
        self.id: str = first.json["id"]
        if not isinstance(first, Event) or first.type != "started":
            self._live = False
        elif open_stdin:
            threading.Thread(target=self._feed, daemon=True).start()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._failure is None:
                self.cancel()
                self.wait()
        finally:
            self._close()

    def __iter__(self) -> Iterator[Event | Output]:
        return self

    def __next__(self) -> Event | Output:
        if self._early:
            return self._early.popleft()
        item = self._result or self._receive()
        if isinstance(item, Result):
            raise StopIteration
        return item

    def write(self, data: bytes | str) -> None:
        """Queues input and returns at once, so it cannot deadlock with unread output."""
        if not self._stdin_open:
            raise ValueError("stdin is closed: it is open from start(call, open_stdin=True) until close_stdin()")
        if self._live:
            self._input.put(as_bytes(data))

    def close_stdin(self) -> None:
        """Ends the input, after what is queued."""
        self._stdin_open = False
        self._input.put(None)

    def update(self, policy: Mapping[str, Any]) -> list[Problem]:
        """Replaces the run's network section with this policy's, as `postern update` does, and returns the warnings.

        Raises Error if the policy is refused, which leaves the old one in force, or if the run has ended.
        """
        if self._live:
            report = self._transport.update(self.id, dict(policy))
            errors = read_problems(report["errors"])
        else:  # Its name may belong to another run by now.
            errors = [Problem("NOT_FOUND", "the run is not live", "", "")]
        if errors:
            raise Error(f"cannot update {self.id}", errors)
        return read_problems(report["warnings"])

    def cancel(self) -> None:
        """Stops the run as `postern stop` does. It does nothing once the run has ended."""
        if self._live:
            self._transport.stop(self.id)

    def wait(self) -> Result:
        """Drops the events and output that have not been read, and returns the result."""
        self._early.clear()
        while self._result is None:
            self._receive()
        return self._result

    def _receive(self) -> Event | Output | Result:
        if self._failure is not None:
            raise self._failure
        try:
            item = next(self._items)
        except BaseException as cause:
            # A generator cannot go on after an exception, even KeyboardInterrupt.
            self._failure = cause if isinstance(cause, Error) else Error("reading was interrupted, which ended the run")
            self._close()
            raise
        if isinstance(item, Result):
            self._close()
            self._result = item
        return item

    def _close(self) -> None:
        self._live = False
        self._input.put(None)
        self._transport.close()

    def _feed(self) -> None:
        while True:
            data = self._input.get()
            if not self._live or not self._transport.send(self.id, data) or data is None:
                return


class Client(ABC):
    """A way to reach postern. Many threads can use one at once."""

    @abstractmethod
    def run(self, call: Call) -> Result:
        """Waits for the call, and returns its result with its output. A refused call has a result too."""

    def start(self, call: Call, *, open_stdin: bool = False) -> Run:
        """Returns once the command has started or has been refused. With open_stdin, Run.write can add input."""
        return Run(self._open(call, open_stdin), open_stdin)

    @abstractmethod
    def _open(self, call: Call, open_stdin: bool) -> Transport:
        """Sends the call."""

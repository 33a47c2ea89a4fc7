"""Calls that each start `postern run`."""

from __future__ import annotations

import json
import os
import re
import selectors
import shutil
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from ._client import Client, Transport
from ._values import (
    Call, Error, Event, Json, Output, Path, Result,
    as_bytes, as_json, folder_of, options_of, read_event, read_result,
)

# These variables say who the caller is, and where the store and the live runs are. A call's environ cannot change them.
SETTINGS = ("POSTERN_", "SUDO_", "XDG_")
# How many seconds an abandoned postern has to clean up. Then it is killed, and its sandbox with it.
CLEANUP_TIME = 3


class Binary(Client):
    """Starts this program for each call. It cannot be sudo, which closes the descriptors that a call needs."""

    def __init__(self, program: Path = "postern") -> None:
        found = shutil.which(program)
        if found is None:
            raise Error(f"cannot find the program {os.fspath(program)}")
        self._program = os.path.abspath(found)

    def run(self, call: Call) -> Result:
        with spawn(self._program, call, ["--json"], []) as process:
            try:
                stdout, stderr = process.communicate(as_bytes(call.stdin))
            finally:
                end(process)
        return result_of(process, stdout, stderr)

    def _open(self, call: Call, open_stdin: bool) -> Transport:
        return Process(self._program, call, open_stdin)


def flags_of(call: Call) -> Iterator[str]:
    for option, value in options_of(call).items():
        flag = "--label" if option == "labels" else "--" + re.sub("([A-Z])", r"-\1", option).lower()
        if isinstance(value, dict):
            yield from (f"{flag}={key}={each}" for key, each in value.items())
        else:
            yield flag if value is True else f"{flag}={value}"


def environment_of(call: Call) -> dict[str, str] | None:
    if call.environ is None:
        return None
    return {
        **{name: value for name, value in call.environ.items() if not name.startswith(SETTINGS)},
        **{name: value for name, value in os.environ.items() if name.startswith(SETTINGS)},
    }


def spawn(program: str, call: Call, flags: Sequence[str], descriptors: Sequence[int]) -> subprocess.Popen[bytes]:
    with ExitStack() as theirs:
        if call.policy is not None:
            # Through a pipe, the policy is neither on a disk nor in the list of processes.
            document = as_json(call.policy)
            reading, writing = os.pipe()
            theirs.callback(os.close, reading)
            threading.Thread(target=write_and_close, args=(open(writing, "wb", 0), document), daemon=True).start()
            flags, descriptors = [*flags, f"--policy=/dev/fd/{reading}"], [*descriptors, reading]
        try:
            process = subprocess.Popen(
                [program, "run", "--quiet", *flags, *flags_of(call), "--", *call.args],
                bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                pass_fds=descriptors, cwd=folder_of(call), env=environment_of(call),
                start_new_session=True,  # so that Ctrl-C reaches only the controller
            )
        except OSError as cause:
            raise Error(f"cannot start {program}: {cause}") from cause
    return process


def write_all(pipe: IO[bytes], data: bytes) -> bool:
    """Returns False if either end has been closed."""
    rest = memoryview(data)
    with suppress(BrokenPipeError, ValueError):
        while rest:
            rest = rest[pipe.write(rest):]
    return not rest


def write_and_close(pipe: IO[bytes], data: bytes) -> None:
    with pipe:
        write_all(pipe, data)


def end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # does nothing to a process that has been waited for
    try:
        process.wait(CLEANUP_TIME)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def result_of(process: subprocess.Popen[bytes], result: bytes, stderr: bytes) -> Result:
    try:
        return read_result(json.loads(result))
    except ValueError:
        said = f": {stderr.decode(errors='replace').strip()}" if stderr else ""
        raise Error(f"postern ended with status {process.returncode} and no result{said}") from None


class Process(Transport):
    def __init__(self, program: str, call: Call, open_stdin: bool) -> None:
        self._program, self._environment, self._folder = program, environment_of(call), folder_of(call)
        first_input = as_bytes(call.stdin)
        # Held to write or close stdin: a write after the close could go to whatever got the descriptor next.
        self._writing = threading.Lock()
        with ExitStack() as ours, ExitStack() as theirs:
            readers, writers = [], []
            for _ in range(2):
                reading, writing = os.pipe()
                theirs.callback(os.close, writing)
                readers.append(ours.enter_context(open(reading, "rb", 0)))
                writers.append(writing)
            flags = [f"--events=/dev/fd/{writers[0]}", f"--result=/dev/fd/{writers[1]}"]
            self._process = ours.enter_context(spawn(program, call, flags, writers))
            ours.callback(self._write, b"", True)
            ours.callback(end, self._process)  # first, as it ends a write that is blocked
            self._resources = ours.pop_all()
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._events, self._result = readers
        self._stdin, self._stdout, self._stderr = self._process.stdin, self._process.stdout, self._process.stderr
        self._first_input = threading.Thread(target=self._write, args=(first_input, not open_stdin), daemon=True)
        self._first_input.start()

    def receive(self) -> Iterator[Event | Output | Result]:
        started, last = False, []
        unfinished, result = b"", b""
        # Output can overtake the event that says whose it is: without a start, stderr has postern's own messages.
        early: list[Output] = []
        for pipe, data in self._read():
            if pipe is self._result:
                result += data
            elif pipe is self._events:
                *lines, unfinished = (unfinished + data).split(b"\n")
                for event in (read_event(json.loads(line)) for line in lines):
                    if event.type == "ended":
                        last.append(event)  # after the output that is still in the pipes
                        continue
                    yield event
                    if event.type == "started":
                        started = True
                        yield from early
            elif started:
                yield Output("stdout" if pipe is self._stdout else "stderr", data)
            else:
                early.append(Output("stdout" if pipe is self._stdout else "stderr", data))
        self._process.wait()
        messages = b"" if started else b"".join(output.data for output in early)
        outcome = result_of(self._process, result, messages)
        yield from last
        yield outcome

    def _read(self) -> Iterator[tuple[object, bytes]]:
        with selectors.PollSelector() as pipes:
            for pipe in (self._events, self._stdout, self._stderr, self._result):
                pipes.register(pipe, selectors.EVENT_READ)
            while pipes.get_map():
                for ready, _ in pipes.select():
                    data = os.read(ready.fd, 1 << 16)
                    if data:
                        yield ready.fileobj, data
                    else:
                        pipes.unregister(ready.fileobj)

    def send(self, run_id: str, data: bytes | None) -> bool:
        self._first_input.join()
        return self._write(data or b"", data is None)

    def _write(self, data: bytes, last: bool) -> bool:
        with self._writing:
            taken = write_all(self._stdin, data)
            if last:
                self._stdin.close()
        return taken

    def update(self, run_id: str, policy: Json) -> Json:
        done = self._postern(["update", "--json", "--policy=/dev/stdin", run_id], as_json(policy), self._folder)
        try:
            report: Json = json.loads(done.stdout)
        except ValueError:
            raise Error(f"cannot update {run_id}: {done.stderr.decode(errors='replace').strip()}") from None
        return report

    def stop(self, run_id: str) -> None:
        # A command can ignore a signal, but not `postern stop`, whose status 1 says that the run has ended.
        if self._process.poll() is None:
            stop = self._postern(["stop", run_id], b"", None)
            if stop.returncode not in (0, 1):
                raise Error(f"cannot stop {run_id}: {stop.stderr.decode(errors='replace').strip()}")

    def _postern(self, args: Sequence[str], stdin: bytes, cwd: str | None) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                [self._program, *args], input=stdin, cwd=cwd, env=self._environment,
                capture_output=True, start_new_session=True, check=False,
            )
        except OSError as cause:
            raise Error(f"cannot start {self._program}: {cause}") from cause

    def close(self) -> None:
        self._resources.close()

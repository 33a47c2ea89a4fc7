"""Calls through the socket of `postern serve`."""

from __future__ import annotations

import base64
import http.client
import json
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus

from ._client import Client, Transport
from ._values import (
    Call, Error, Event, Json, Output, Path, Result,
    as_bytes, as_json, folder_of, options_of, read_data, read_event, read_problems, read_result,
)

# The answers to input or a stop that came too late.
TOO_LATE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Server(Client):
    """Calls the `postern serve` that listens at this path."""

    def __init__(self, path: Path) -> None:
        self._path = os.path.abspath(path)

    def run(self, call: Call) -> Result:
        with closing(Connection(self._path)) as connection, connection.failures():
            answer = connection.ask("POST", "/v1/runs", request_of(call, False), {"Content-Type": "application/json"})
            return read_result(json.load(accepted(answer)))

    def _open(self, call: Call, open_stdin: bool) -> Transport:
        return Stream(self._path, request_of(call, open_stdin), folder_of(call))


def request_of(call: Call, open_stdin: bool) -> bytes:
    request: Json = {"args": list(call.args), "cwd": folder_of(call), **options_of(call)}
    request["environ"] = own_variables() if call.environ is None else dict(call.environ)
    if call.policy is not None:
        request["policy"] = dict(call.policy)
    if call.stdin:
        request["stdinBase64"] = base64.b64encode(as_bytes(call.stdin)).decode()
    if open_stdin:
        request["stdinOpen"] = True
    return as_json(request)


def own_variables() -> dict[str, str]:
    """Leaves out those that JSON cannot carry. postern reports one as unset if the policy names it."""
    found = {}
    for name, value in os.environb.items():
        with suppress(UnicodeDecodeError):
            found[name.decode()] = value.decode()
    return found


def accepted(answer: http.client.HTTPResponse) -> http.client.HTTPResponse:
    if answer.status != HTTPStatus.OK:
        raise Error(f"the server answered {answer.status}", read_problems(json.load(answer).get("errors", [])))
    return answer


class Connection(http.client.HTTPConnection):
    """Carries one request."""

    def __init__(self, path: str) -> None:
        super().__init__("postern")
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._answer: http.client.HTTPResponse | None = None

    def connect(self) -> None:
        self.sock = self._socket
        self.sock.settimeout(None)  # a run can outlast socket.setdefaulttimeout
        self.sock.connect(self._path)

    def ask(self, method: str, route: str, body: bytes, headers: dict[str, str]) -> http.client.HTTPResponse:
        # The server can refuse a request before it has read all of it. Its answer says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            self.request(method, route, body, headers)
        self._answer = self.getresponse()
        return self._answer

    def hang_up(self) -> None:
        """Unlike close, this wakes a thread that is reading."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        self._socket.close()
        if self._answer is not None:
            self._answer.close()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as cause:
            raise Error(f"no answer from the server at {self._path}: {cause}") from cause


class Stream(Transport):
    def __init__(self, path: str, request: bytes, folder: str) -> None:
        self._path = path
        self._request = request
        self._folder = folder
        self._connection = Connection(path)
        self._undelivered: Error | None = None

    def receive(self) -> Iterator[Event | Output | Result]:
        try:
            yield from self._read()
        except Error:
            if self._undelivered is None:
                raise
            raise Error(f"the run was ended, as its input could not be sent: {self._undelivered}") from None

    def _read(self) -> Iterator[Event | Output | Result]:
        headers = {"Content-Type": "application/json", "Accept": "application/x-ndjson"}
        with self._connection.failures():
            for line in accepted(self._connection.ask("POST", "/v1/runs", self._request, headers)):
                item = json.loads(line)
                if item["type"] == "output":
                    yield Output(item["stream"], read_data(item))
                elif item["type"] == "result":
                    del item["type"]
                    yield read_result(item)
                else:
                    yield read_event(item)
        raise Error(f"the server at {self._path} hung up before the result")

    def send(self, run_id: str, data: bytes | None) -> bool:
        route = f"/v1/runs/{run_id}/stdin"
        try:
            return self._tell("POST", route + "?close=true", b"") if data is None else self._tell("POST", route, data)
        except Error as cause:
            # The command would wait for ever for the input that was lost.
            self._undelivered = cause
            self._connection.hang_up()
            return False

    def update(self, run_id: str, policy: Json) -> Json:
        request = as_json({"policy": policy, "cwd": self._folder})
        with closing(Connection(self._path)) as connection, connection.failures():
            answer = connection.ask("PUT", f"/v1/runs/{run_id}/network", request, {"Content-Type": "application/json"})
            report: Json = json.load(answer)  # every answer but 200 has errors
            return report

    def stop(self, run_id: str) -> None:
        self._tell("DELETE", f"/v1/runs/{run_id}", b"")

    def close(self) -> None:
        self._connection.close()

    def _tell(self, method: str, route: str, body: bytes) -> bool:
        with closing(Connection(self._path)) as connection, connection.failures():
            answer = connection.ask(method, route, body, {"Content-Type": "application/octet-stream"})
            if answer.status in TOO_LATE:
                return False
            accepted(answer).read()
            return True

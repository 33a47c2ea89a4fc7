"""What goes into a call, and what comes out of it."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Union

Json = dict[str, Any]
Path = Union[str, "os.PathLike[str]"]


@dataclass(frozen=True)
class Call:
    """One command and its policy. The fields after cwd are the flags of `postern run` with those names."""

    args: Sequence[str]
    # A policy document. Without one, nothing is granted.
    policy: Mapping[str, Any] | None = None
    stdin: bytes | str = field(default=b"", repr=False)
    # Where the policy's env and secrets come from: os.environ by default.
    environ: Mapping[str, str] | None = field(default=None, repr=False)
    # The caller's folder: this process's by default.
    cwd: Path | None = None
    name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    fail_on_denial: bool = False
    keep_changes: Path | None = None
    trace_files: bool = False
    installation: str = ""
    bind: Mapping[str, Path] = field(default_factory=dict)
    actor: str = ""
    agent_run: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.args, (str, bytes)):
            raise TypeError('args is a list, never shell text: write ["sh", "-c", text]')
        for key in (*self.labels, *self.bind):
            if "=" in key:
                raise ValueError(f"the key {key!r} has = in it")


def as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(data)


def as_json(value: Mapping[str, Any]) -> bytes:
    # Text that is not UTF-8 fails here. Escaped, it would reach the command altered.
    return json.dumps(dict(value), ensure_ascii=False).encode()


def folder_of(call: Call) -> str:
    return os.getcwd() if call.cwd is None else os.path.join(os.getcwd(), call.cwd)


def options_of(call: Call) -> Json:
    """Returns the flags that are set, by their names in a request. Paths are absolute."""
    def absolute(path: Path) -> str:
        if not os.fspath(path):
            raise ValueError("a path is empty")
        return os.path.join(folder_of(call), path)

    options = {
        "name": call.name,
        "labels": dict(call.labels),
        "failOnDenial": call.fail_on_denial,
        "keepChanges": None if call.keep_changes is None else absolute(call.keep_changes),
        "traceFiles": call.trace_files,
        "installation": call.installation,
        "bind": {name: absolute(path) for name, path in call.bind.items()},
        "actor": call.actor,
        "agentRun": call.agent_run,
    }
    return {name: value for name, value in options.items() if value}


@dataclass(frozen=True)
class Problem:
    """An error or a warning. Programs act on the code; path is a JSON pointer into the policy."""

    code: str
    message: str
    hint: str
    path: str


@dataclass(frozen=True)
class Destination:
    """What the command reached, or was denied for this reason. The command chose the host: print it escaped."""

    host: str
    address: str
    port: int
    protocol: str
    reason: str


@dataclass(frozen=True)
class Event:
    """A line of `postern run --events`. Those of the types allowed and denied have a destination."""

    type: str
    destination: Destination | None
    json: Json = field(repr=False)


@dataclass(frozen=True)
class Output:
    """A piece of the command's output. It can end anywhere, even inside a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Result:
    """How a run ended. json has every field of postern's result."""

    id: str
    status: Literal["exited", "signaled", "timeout", "stopped", "oom", "refused", "failed"]
    exit_code: int
    # Both are empty if the output was streamed.
    stdout: bytes
    stderr: bytes
    truncated: bool
    allowed: list[Destination]
    denied: list[Destination]
    errors: list[Problem]
    warnings: list[Problem]
    json: Json = field(repr=False)


class Error(Exception):
    """postern could not be reached, did not take the request, refused an update, or was killed."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__("; ".join([message, *(problem.message for problem in problems)]))
        self.problems = list(problems)


def read_problems(found: list[Json]) -> list[Problem]:
    return [Problem(p["code"], p["message"], p.get("hint", ""), p.get("path", "")) for p in found]


def read_destination(found: Json) -> Destination:
    return Destination(
        found.get("host", ""), found.get("address", ""), found.get("port", 0),
        found.get("protocol", ""), found.get("reason", ""),
    )


def read_event(found: Json) -> Event:
    return Event(found["type"], read_destination(found) if found["type"] in ("allowed", "denied") else None, found)


def read_data(found: Json) -> bytes:
    return base64.b64decode(found["base64"]) if "base64" in found else as_bytes(found.get("text", ""))


def read_result(found: Json) -> Result:
    return Result(
        id=found["id"],
        status=found["status"],
        exit_code=found["exitCode"],
        stdout=read_data(found["stdout"]),
        stderr=read_data(found["stderr"]),
        truncated=found["stdout"]["truncated"] or found["stderr"]["truncated"],
        allowed=[read_destination(flow) for flow in found["network"]["allowed"]],
        denied=[read_destination(denial) for denial in found["network"]["denied"]],
        errors=read_problems(found["errors"]),
        warnings=read_problems(found["warnings"]),
        json=found,
    )

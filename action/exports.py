"""Copies the outputs, variables and summary that a script wrote to its private files."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from workflow import annotate, append, format_values, parse_values

# The most bytes in each file. No program can start with a variable of more than 128 KiB.
LIMITS = {"GITHUB_OUTPUT": 1 << 20, "GITHUB_ENV": 64 << 10, "GITHUB_STEP_SUMMARY": 128 << 10}
MOST_NAMES = 20


class PrivateFiles:
    """The files that a script gets in place of the runner's.

    Each is a mount point in the sandbox, so it cannot be replaced with a link or a FIFO. They are also read only
    through descriptors that were opened before the script started.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = {name: open(folder / name, "x+b") for name in LIMITS}
        for file in self.files.values():
            os.fchmod(file.fileno(), 0o666)  # The policy may name another user. The folder keeps everyone else out.
        self.failed = False

    def flags(self) -> list[str]:
        paths = {name: self.folder / name for name in self.files}
        return [flag for name, path in paths.items() for flag in (f"--write={path}", f"--env={name}={path}")]

    def remove(self) -> None:
        for name, file in self.files.items():
            file.close()
            (self.folder / name).unlink()

    def reject(self, name: str, reason: object) -> None:
        annotate("error", f"nothing is copied from ${name}: {reason}")
        self.failed = True

    def check(self, name: str, data: bytes) -> bytes:
        if len(data) > LIMITS[name]:
            self.reject(name, f"it is larger than {LIMITS[name] >> 10} KiB; pass a file in the workspace instead")
        elif b"\0" in data:
            self.reject(name, "it has a NUL byte; write text in UTF-8")
        else:
            return data
        return b""

    def read(self, mask: Callable[[bytes], bytes]) -> dict[str, bytes]:
        """Returns each file's content, with secrets masked. Masking can make it longer, so it is checked twice."""
        contents = [self.check(name, file.read(LIMITS[name] + 1)) for name, file in self.files.items()]
        if any(contents):
            contents = mask(b"\0".join(contents)).split(b"\0")
        if len(contents) != len(self.files):
            raise ValueError("the script's outputs, variables and summary could not be masked, so none is copied")
        return {name: self.check(name, data) for name, data in zip(self.files, contents)}

    def values(self, name: str, data: bytes, declared: list[str], input_name: str) -> dict[str, str]:
        """Returns the declared values in data, and reports the others."""
        try:
            values = parse_values(data.decode("utf-8-sig"))
        except ValueError as error:
            self.reject(name, error)
            return {}
        if others := [key for key in values if key not in declared]:
            listed = ", ".join(repr(key[:100]) for key in others[:MOST_NAMES])
            more = f" and {len(others) - MOST_NAMES} more" if len(others) > MOST_NAMES else ""
            annotate("warning", f"not set from ${name}, as the input {input_name} does not name them: {listed}{more}")
        values = {key: values[key] for key in declared if key in values}
        for key, value in values.items():
            if "[masked:" in value:
                annotate("warning", f"the value of {key} has a secret in it, which is replaced with [masked:NAME]")
        return values

    def copy_out(self, mask: Callable[[bytes], bytes], outputs: list[str], variables: list[str]) -> str:
        """Sets the declared outputs and variables, and returns the script's summary."""
        contents = self.read(mask)
        # A composite action has only the outputs that action.yml lists, so the script's share one, as JSON.
        values = self.values("GITHUB_OUTPUT", contents["GITHUB_OUTPUT"], outputs, "outputs")
        if values:
            append("GITHUB_OUTPUT", format_values({"values": json.dumps(values)}))
        values = self.values("GITHUB_ENV", contents["GITHUB_ENV"], variables, "variables")
        if values:
            append("GITHUB_ENV", format_values(values))
        return contents["GITHUB_STEP_SUMMARY"].decode("utf-8-sig", "replace")

"""Reads the action's inputs, and turns them into flags of `postern run`."""

import os
import re


class Refusal(Exception):
    """The step cannot start."""


def text(name: str) -> str:
    return os.environ.get("POSTERN_INPUT_" + name.upper().replace("-", "_"), "").strip()


def lines(name: str) -> list[str]:
    return [line.strip() for line in text(name).splitlines() if line.strip()]


def switch(name: str) -> bool:
    if text(name).lower() not in ("true", "false"):
        raise Refusal(f"the input {name} must be true or false")
    return text(name).lower() == "true"


def names(name: str) -> list[str]:
    """Reads variable names. NAME=VALUE would show a secret in ps, so it is refused without quoting it."""
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", line) for line in lines(name)):
        raise Refusal(f"the input {name} takes one variable's name a line: set the values in the step's env")
    return lines(name)


def empty_secrets() -> list[str]:
    """GitHub gives a run from a fork, or from Dependabot, an empty string for each secret."""
    return [name for name in names("secrets") if os.environ.get(name) == ""]


def flags() -> list[str]:
    """Each value is joined to its flag, so that none can be read as another flag."""
    args = [f"--{flag}={value}" for flag in ("allow", "deny", "policy", "read", "write") for value in lines(flag)]
    args += [f"--timeout={value}" for value in lines("timeout")]
    args += [f"--{flag}" for flag in ("learn", "fail-on-denial") if switch(flag)]
    args += [f"--env={name}" if name in empty_secrets() else f"--secret={name}" for name in names("secrets")]
    for name in names("env"):
        # launch.py removes LD_* from postern's own environment, so pass those values in the flag.
        for_loader = name.startswith("LD_") and name in os.environ
        args.append(f"--env={name}={os.environ[name]}" if for_loader else f"--env={name}")
    if "CI" in os.environ:
        args.append("--env=CI")
    # The working directory is writable by default. If the input read names it too, read-only wins.
    if not (text("policy") or text("write")):
        args.append("--write=.")
    return args


def command() -> list[str]:
    if not text("run"):
        raise Refusal("the input run is empty")
    return ["/bin/bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", "--", text("run")]

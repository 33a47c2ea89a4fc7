"""Reads the action's inputs, and turns them into flags of `postern run`."""

import os
import re
from pathlib import Path

import variables
from access import real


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


def paths(*input_names: str) -> list[Path]:
    return [Path(os.path.expanduser(line)) for name in input_names for line in lines(name)]


def names(name: str) -> list[str]:
    """Reads variable names. NAME=VALUE would show a secret in ps, so it is refused without quoting it."""
    pattern, also = (r"\*?", ", or a prefix such as CI_*,") if name == "env" else (r"(@[^=]+)?", ", or NAME@HOST,")
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*" + pattern, line) for line in lines(name)):
        raise Refusal(f"the input {name} takes one variable's name{also} a line: set the values in the step's env")
    return [line.partition("@")[0] for line in lines(name)]


def declared_outputs() -> list[str]:
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", line) for line in lines("outputs")):
        raise Refusal("the input outputs takes one name a line, of letters, digits, - and _")
    return lines("outputs")


def declared_variables() -> list[str]:
    for name in lines("variables"):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise Refusal("the input variables takes one name a line, of letters, digits and _")
        if variables.runs_code(name):
            raise Refusal(
                f"the input variables cannot have {name}, which could make later steps run the script's code: "
                "choose another name, or declare an output and pass it in the env of the step that needs it"
            )
    return lines("variables")


def environment() -> dict[str, str]:
    """postern's own environment, from which it takes the variables to pass."""
    found = variables.environment(names("env") + names("secrets"), lines("policy"))
    found.pop("POSTERN_LOG", None)  # it would log the action's own checks too
    return found


def log() -> str:
    return os.path.expanduser(text("log") or os.environ.get("POSTERN_LOG", ""))


def matches(pattern: str) -> list[str]:
    return sorted(name for name in os.environ if name.startswith(pattern[:-1]) and re.fullmatch(r"\w+", name, re.A))


def passed_variables() -> list[str]:
    """Returns the names in the input env, with each pattern replaced by the variables that it may pass."""
    available = environment().keys() - names("secrets")
    patterns = [line for line in names("env") if line.endswith("*")]
    matched = [name for pattern in patterns for name in matches(pattern) if name in available]
    return matched + [line for line in names("env") if line not in patterns]


def empty_secrets() -> list[str]:
    """GitHub gives a run from a fork, or from Dependabot, an empty string for each secret."""
    return [name for name in names("secrets") if os.environ.get(name) == ""]


def writes_working_directory(workspace: Path) -> bool:
    """The working directory is writable unless an input decides otherwise. A cache elsewhere decides nothing."""
    here = real(Path.cwd())
    written = [form for path in paths("write") for form in (real(path), Path(os.path.abspath(path)))]
    chosen = any(path.is_relative_to(folder) for path in written for folder in (here, workspace, real(workspace)))
    in_overlay = any(here.is_relative_to(real(path)) for path in paths("overlay"))
    return not (text("policy") or chosen or in_overlay)


def flags(workspace: Path) -> list[str]:
    """Each value is joined to its flag, so that none can be read as another flag."""
    listed = ("allow", "deny", "policy", "read", "write", "overlay", "with", "timeout", "upstream-ca", "learn-requests")
    args = [f"--{flag}={value}" for flag in listed for value in lines(flag)]
    args += [f"--label={line}" for line in lines("labels")]
    args += [f"--{flag}" for flag in ("learn", "fail-on-denial") if switch(flag)]
    secrets = zip(names("secrets"), lines("secrets"))
    args += [f"--secret={line}" for name, line in secrets if name not in empty_secrets()]
    for name in passed_variables():
        # launch.py removes LD_* from postern's own environment, so pass those values in the flag.
        for_loader = name.startswith("LD_") and name in os.environ
        args.append(f"--env={name}={os.environ[name]}" if for_loader else f"--env={name}")
    if "CI" in os.environ:
        args.append("--env=CI")
    # If the input read names the working directory too, read-only wins.
    if writes_working_directory(workspace):
        args.append("--write=.")
    return args


def command() -> list[str]:
    if not text("run"):
        raise Refusal("the input run is empty")
    return ["/bin/bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", "--", text("run")]

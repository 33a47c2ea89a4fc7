"""The GitHub action: turns its inputs into one `postern run`, and reports on it."""

import hashlib
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
REFUSED = 125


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
    """A value here would reach a command line, and is not repeated in the error either."""
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", line) for line in lines(name)):
        raise Refusal(f"the input {name} takes one variable's name a line: set the values in the step's env")
    return lines(name)


def arguments() -> list[str]:
    """Each value is joined to its flag, so that none can be read as another flag."""
    if not text("run"):
        raise Refusal("the input run is empty")
    args = [f"--{flag}={value}" for flag in ("allow", "deny", "policy", "read", "write", "timeout") for value in lines(flag)]
    args += [f"--{flag}" for flag in ("learn", "fail-on-denial") if switch(flag)]
    args += [f"--secret={name}" for name in names("secrets")]
    for name in names("env"):
        # launch.py keeps the loader's variables from postern itself.
        args.append(f"--env={name}={os.environ[name]}" if name.startswith("LD_") and name in os.environ else f"--env={name}")
    if "CI" in os.environ:
        args.append("--env=CI")
    # If read names the same folder, the narrower wins.
    if not (text("policy") or text("write")):
        args.append("--write=.")
    return [*args, "--", "/bin/bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", "--", text("run")]


def install() -> str:
    """Returns the given binary, or builds the action's own source once for the job."""
    if given := text("binary"):
        if found := shutil.which(given):
            return os.path.abspath(found)
        raise Refusal(f"the input binary, {given!r}, is not an executable file or a program on PATH")
    binary = Path(os.environ["RUNNER_TEMP"], "postern-" + hashlib.sha256(bytes(HERE)).hexdigest()[:12], "postern")
    if not binary.exists():
        if not shutil.which("go"):
            raise Refusal("building postern needs Go: add actions/setup-go, or set the input binary")
        version = re.sub(r"[^\w.+/-]", "_", os.environ.get("POSTERN_ACTION_REF") or "devel")
        build = ["go", "build", "-buildvcs=false", "-trimpath", f"-ldflags=-s -w -X main.version={version}", "-o", str(binary), "./cmd/postern"]
        # The job's settings for its own Go code are not meant for this build.
        own = {"CGO_ENABLED": "1", "GOTOOLCHAIN": "auto", "GOWORK": "off", "GOFLAGS": "-mod=readonly", "GOOS": "", "GOARCH": ""}
        if subprocess.run(build, cwd=HERE.parent, env=os.environ | own, check=False).returncode != 0:
            raise Refusal("postern did not build: it needs Go and a C compiler, or set the input binary")
    return str(binary)


def launch(binary: str, args: list[str], sudo: bool) -> int:
    """Runs postern through launch.py, which stops the run when its stdin closes."""
    argv = (["sudo", "--non-interactive", "--"] if sudo else []) + [sys.executable, "-I", str(HERE / "launch.py")]
    call = {"binary": binary, "name": "step-" + secrets.token_hex(6), "args": args, "env": dict(os.environ)}
    # The runner obeys lines of output such as ::add-mask::, and the command is not trusted with that.
    resume = secrets.token_hex(16)
    print(f"::stop-commands::{resume}", flush=True)
    try:
        child = subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True)
        assert child.stdin
        pipe = child.stdin
        try:
            pipe.write(json.dumps(call).encode() + b"\n")
            pipe.flush()
        except BrokenPipeError:
            pass  # sudo has refused, and said why
        for cancel in (signal.SIGINT, signal.SIGTERM):
            signal.signal(cancel, lambda *_: pipe.close())
        status = child.wait()
        return status if status >= 0 else 128 - status
    finally:
        print(f"\n::{resume}::", flush=True)


def literal(value: object) -> str:
    """Text that Markdown only shows. In a code span nothing is a link, a mention or HTML."""
    shown = "".join(c if " " <= c <= "~" and c not in "`|<>\\" else f"\\u{ord(c):04x}" for c in str(value)[:300])
    return f"`{shown}`" if shown else ""


def table(title: str, entries: list[dict], columns: list[str]) -> list[str]:
    if not entries:
        return [f"{title}: nothing.", ""]
    rows = [["destination", *columns], ["---"] * (len(columns) + 1)]
    rows += [[literal(e.get("host") or e.get("address", "")), *(literal(e.get(c, "")) for c in columns)] for e in entries]
    return [f"{title}:", "", *("| " + " | ".join(row) + " |" for row in rows), ""]


def summary(result: dict, learning: bool) -> str:
    network = result["network"]
    out = [f"### postern: {result['status']}, status {result['exitCode']}", ""]
    out += [f"Error: {literal(problem['message'])}\n" for problem in result["errors"]]
    denied = "Learning, not enforcing. The policy does not grant" if learning else "Denied"
    out += table(denied, network["denied"], ["port", "protocol", "reason", "count"])
    out += table("Allowed", network["allowed"], ["port", "protocol", "connections", "bytesSent", "bytesReceived"])
    if network["omitted"]:
        out.append(f"{network['omitted']} more did not fit in the result.\n")
    return "\n".join(out) + "\n"


def append(variable: str, content: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(content)


def main() -> int:
    args, sudo = arguments(), switch("sudo")
    binary = install()
    result = Path(tempfile.mkdtemp(prefix="postern-run-", dir=os.environ["RUNNER_TEMP"]), "result.json")
    append("GITHUB_OUTPUT", f"result={result}\nbinary={binary}\n")
    status = launch(binary, [f"--result={result}", *args], sudo)
    try:
        report = json.loads(result.read_bytes())
    except (OSError, ValueError):
        raise Refusal("postern left no result; if sudo needs a password here, set the input sudo to false") from None
    append("GITHUB_STEP_SUMMARY", summary(report, switch("learn")))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Refusal, OSError) as error:
        print(f"::error title=postern::{error}")
        sys.exit(REFUSED)

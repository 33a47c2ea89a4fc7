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
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Optional

import inputs
import protect
from access import Access, History, parse_mounts, real, views
from exports import PrivateFiles
from inputs import Refusal
from protect import HERE
from summary import scripts_part, summary, warnings
from workflow import annotate, append

REFUSED = 125
# sudo is not looked for on the job's PATH, which may contain files that a step wrote.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/wrappers/bin"


def install(history: History) -> str:
    """Returns the given binary, or builds the action's own source once for the job."""
    if given := inputs.text("binary"):
        found = shutil.which(given)
        if not found:
            raise Refusal(f"the input binary, {given!r}, is not an executable file or a program on PATH")
        protect.refuse_changed("input binary", Path(found), history)
        return os.path.abspath(found)
    binary = protect.state() / hashlib.sha256(bytes(HERE)).hexdigest()[:12] / "postern"
    if not binary.exists():
        build(binary, history)
    return str(binary)


def build(binary: Path, history: History) -> None:
    def is_safe(folder: Path) -> bool:
        in_workspace = real(folder).is_relative_to(real(protect.workspace()))
        return folder.is_absolute() and not in_workspace and not history.could_write(folder)

    # go finds the C compiler on this PATH too.
    path = os.pathsep.join(folder for folder in os.get_exec_path() if is_safe(Path(folder)))
    go = shutil.which("go", path=path)
    if not go:
        raise Refusal("building postern needs Go outside the workspace: add actions/setup-go, or set the input binary")
    version = re.sub(r"[^\w.+/-]", "_", os.environ.get("POSTERN_ACTION_REF") or "devel")
    argv = [go, "build", "-buildvcs=false", "-trimpath", f"-ldflags=-s -w -X main.version={version}"]
    # The job's settings for its own Go code are not meant for this build.
    env = os.environ | {"PATH": path, "CGO_ENABLED": "1", "GOTOOLCHAIN": "auto", "GOFLAGS": "-mod=readonly"}
    env |= {"GOWORK": "off", "GOOS": "", "GOARCH": ""}
    if subprocess.call([*argv, "-o", str(binary), "./cmd/postern"], cwd=HERE.parent, env=env) != 0:
        raise Refusal("postern did not build: it needs Go and a C compiler, or set the input binary")


def launch(binary: str, args: list[str], output: Optional[IO[bytes]] = None) -> int:
    """Runs postern through launch.py, which stops the run when its stdin closes."""
    argv = [sys.executable, "-I", str(HERE / "launch.py")]
    if inputs.switch("sudo"):
        sudo = shutil.which("sudo", path=SYSTEM_PATH)
        if not sudo:
            raise Refusal("sudo is not installed: set the input sudo to false")
        argv = [sudo, "--non-interactive", "--", *argv]
    call = {"binary": binary, "name": "step-" + secrets.token_hex(6), "args": args, "env": inputs.environment()}
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=output, stderr=sys.stdout, start_new_session=True)
    assert child.stdin
    pipe = child.stdin
    with suppress(BrokenPipeError):  # sudo has exited, and printed its own error
        pipe.write(json.dumps(call).encode() + b"\n")
        pipe.flush()
    for cancel in (signal.SIGINT, signal.SIGTERM):
        signal.signal(cancel, lambda *_: pipe.close())
    status = child.wait()
    for cancel in (signal.SIGINT, signal.SIGTERM):
        signal.signal(cancel, signal.SIG_DFL)
    if pipe.closed and status == 0:  # cancelled just as the run ended
        return 128 + signal.SIGINT
    return status if status >= 0 else 128 - status


@contextmanager
def commands_stopped() -> Iterator[None]:
    """Turns off workflow commands such as ::add-mask::, which the runner would execute from untrusted output."""
    resume = secrets.token_hex(16)
    print(f"::stop-commands::{resume}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{resume}::", flush=True)


def capture(binary: str, flags: list[str], command: list[str]) -> tuple[int, bytes]:
    """Runs a system program in a sandbox like the script's, and returns its status and its output."""
    enforcing = [flag for flag in flags if not flag.startswith("--learn")]
    with tempfile.TemporaryFile() as output:
        status = launch(binary, [*enforcing, "--quiet", "--max-output=64M", "--", *command], output)
        output.seek(0)
        return status, output.read()


def protections(mountinfo: bytes, start: int, history: History) -> list[str]:
    """Returns the flags that make the protected paths read-only, and records what stays writable."""
    host = parse_mounts(Path("/proc/self/mountinfo").read_bytes())
    in_place, *moved = views(start, parse_mounts(mountinfo), host)
    read_only = protect.read_only([in_place, *moved])
    closed = {str(real(path)): False for path in read_only}
    history.add(Access(start, in_place.mounts | closed))
    for view in moved:
        # A path that is itself shown elsewhere keeps the access that the policy gives it there.
        history.add(Access(start, closed | view.mounts))
    return [f"--read={path}" for path in read_only]


def refuse_other_root(result: Path, listing: bytes) -> None:
    """The programs that list the mounts and mask the outputs have to be the runner's own."""
    has_image = result.exists() and "image" in json.loads(result.read_bytes() or b"{}")
    mounts = [] if has_image else parse_mounts(bytes.fromhex(listing.decode()))
    if has_image or any(mount.point == Path("/") and mount.kind == b"overlay" for mount in mounts):
        raise Refusal("the action cannot use a policy with image or rootfs: call postern run in a step of your own")


def run(binary: str, flags: list[str], script: list[str], result: Path, history: History) -> tuple[int, list[str]]:
    """Runs the script with the protected paths hidden or read-only. Returns its status, and its sandbox's flags.

    The action does not parse the policy. To find out what is writable, it first runs a sandbox that lists its mounts.
    """
    start = time.time_ns()
    flags = [*flags, *(f"--hide={path}" for path in protect.hidden())]
    # In hex, so that postern does not mask a part of a path that happens to match a secret.
    list_mounts = ["/usr/bin/od", "-An", "-v", "-tx1", "/proc/self/mountinfo"]
    status, listing = capture(binary, [f"--result={result}", *flags], list_mounts)
    refuse_other_root(result, listing if status == 0 else b"")
    if status != 0:
        return status, flags
    flags += protections(bytes.fromhex(listing.decode()), start, history)
    log = [f"--log={inputs.log()}"] if inputs.log() else []
    return launch(binary, [f"--result={result}", *log, *flags, *script]), flags


def mask(binary: str, flags: list[str], folder: Path, data: bytes) -> bytes:
    """Passes data through a sandbox's output, as only postern knows the policy's secrets and all their encodings."""
    with tempfile.NamedTemporaryFile(dir=folder) as file, commands_stopped():
        os.fchmod(file.fileno(), 0o644)
        file.write(data)
        file.flush()
        status, masked = capture(binary, [*flags, f"--read={file.name}"], ["/bin/cat", file.name])
    return masked if status == 0 else b""


def report(result: Path) -> None:
    try:
        found = json.loads(result.read_bytes())
    except (OSError, ValueError):
        raise Refusal("postern left no result; if sudo needs a password here, set the input sudo to false") from None
    for message, hint in warnings(found):
        annotate("warning", f"{message}\n{hint}".strip())
    append("GITHUB_STEP_SUMMARY", summary(found, inputs.switch("learn")))


def main() -> int:
    append("GITHUB_OUTPUT", "values={}\n")  # fromJSON fails on an empty string
    command, outputs, variables = inputs.command(), inputs.declared_outputs(), inputs.declared_variables()
    protect.state().mkdir(exist_ok=True)
    history = History(protect.state() / "history")
    protect.enter_working_directory(history)
    protect.check_inputs(history)
    flags = inputs.flags(protect.workspace())
    binary = install(history)
    result = Path(tempfile.mkdtemp(prefix="run-", dir=protect.state()), "result.json")
    append("GITHUB_OUTPUT", f"result={result}\nbinary={binary}\n")
    for name in inputs.empty_secrets():
        annotate("notice", f"the secret {name} is empty, as in any run from a fork, so it is not passed")

    files = PrivateFiles(result.parent)
    try:
        with commands_stopped():
            status, flags = run(binary, flags, [*files.flags(), "--", *command], result, history)
        report(result)
        markdown = files.copy_out(lambda data: mask(binary, flags, files.folder, data), outputs, variables)
        append("GITHUB_STEP_SUMMARY", scripts_part(markdown))
    finally:
        files.remove()
    return status or (REFUSED if files.failed else 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Refusal, OSError, ValueError) as error:
        annotate("error", str(error))
        sys.exit(REFUSED)

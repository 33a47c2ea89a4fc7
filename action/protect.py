"""Protects from a step the files that the runner, or a later step, uses outside the sandbox."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import inputs
from access import Access, History, real
from inputs import Refusal

HERE = Path(__file__).resolve().parent


def workspace() -> Path:
    return Path(os.environ.get("GITHUB_WORKSPACE") or ".").absolute()


def temp() -> Path:
    return real(Path(os.environ["RUNNER_TEMP"]))


def state() -> Path:
    """The folder for the job's build of postern, its results and its History."""
    return temp() / "postern"


def enter_working_directory(history: History) -> None:
    given = inputs.text("working-directory") or "."
    folder = workspace() / given
    seems_inside = Path(os.path.normpath(folder)).is_relative_to(workspace())
    if seems_inside and not real(folder).is_relative_to(real(workspace())):
        raise Refusal(f"the working-directory {given!r} leads out of the workspace through a link")
    refuse_planted_link(folder, history)
    os.chdir(folder)


def refuse_planted_link(path: Path, history: History) -> None:
    if link := history.planted_link(path):
        raise Refusal(
            f"an earlier step may have made the link {str(link)!r}: "
            f"if that is intended, name {str(real(path))!r} itself"
        )


def refuse_changed(what: str, file: Path, history: History) -> None:
    if changed := history.changed(file):
        raise Refusal(
            f"an earlier step may have rewritten the {what}, as it could write {str(changed)!r}, which has changed: "
            "keep the file under .github, or name it in that step's read"
        )


def check_inputs(history: History) -> None:
    for path in inputs.paths("read", "write", "overlay"):
        refuse_planted_link(path, history)
    if inputs.log() not in ("", "syslog"):
        refuse_planted_link(Path(inputs.log()), history)
    for what in ("policy", "upstream-ca"):
        for name in inputs.lines(what):
            refuse_changed(what, Path(name), history)


def checkout_files() -> Iterator[Path]:
    """Yields the paths that configure git and workflows in the workspace.

    actions/checkout ends the job with `git submodule foreach`, which can run commands from a repository's config.
    """
    yield workspace() / ".github"
    refuse_unreadable(workspace())
    for name, folders, files in os.walk(workspace()):
        folder = Path(name)
        if ".git" in folders + files:
            yield from (folder / ".git", folder / ".github", folder / ".gitmodules")
            # In a submodule that is not checked out, the script could make a .git of its own.
            yield from (module for module in submodules(folder) if not (module / ".git").exists())
        folders[:] = [child for child in folders if child not in (".git", "node_modules")]
        for child in folders:
            refuse_unreadable(folder / child)


def refuse_unreadable(folder: Path) -> None:
    """Refuses an unreadable folder: one step could chmod it to hide a repository, and the next could undo that."""
    if not os.access(folder, os.R_OK | os.X_OK) and folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
        raise Refusal(f"{str(folder)!r} cannot be searched for repositories to protect: give it chmod u+rx")


def submodules(repository: Path) -> list[Path]:
    file = repository / ".gitmodules"
    text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
    return [repository / path for path in re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', text)]


def worktree_repositories(access: Access) -> Iterator[Path]:
    """Yields the parts of a linked worktree's repository that the toolchain git makes writable, for commits."""
    points = [Path(point) for point, writable in access.mounts.items() if writable]
    for own in points:
        repository = own.parent.parent
        if own.parent.name == "worktrees" and (own / "commondir").exists() and not access.can_write(repository):
            yield from (point for point in points if point.is_relative_to(repository))


def read_only(views: list[Access]) -> list[Path]:
    """Returns the paths to make read-only. Only writable ones are listed, as --read also makes a path visible."""
    actions = [temp().parent / "_actions", HERE, HERE.parent / "action.yml", state()]
    wanted = {real(path) for path in inputs.paths("write")}
    paths = (path for path in (*checkout_files(), *worktree_repositories(views[0]), *actions) if os.path.exists(path))
    return [path for path in paths if any(view.can_write(real(path)) for view in views) and real(path) not in wanted]


def hidden() -> list[Path]:
    """Returns the GitHub runner's own files, to hide. Hiding a path that is not visible is harmless."""
    # Steps' scripts, with their secrets filled in, and checkout's credentials have a UUID in their names.
    uuid = re.compile(r"\w{8}(-\w{4}){3}-\w{12}")
    of_steps = [file for file in temp().iterdir() if uuid.search(file.name) and file.is_file()]
    # A self-hosted runner keeps its registration two folders above RUNNER_TEMP. Under /opt, a step could read it.
    of_runner = [temp().parent.parent / name for name in (".credentials", ".credentials_rsaparams", ".env", "_diag")]
    wanted = {real(path) for path in inputs.paths("read", "write")}
    paths = [path for path in (*of_steps, *of_runner) if os.path.exists(path) and path not in wanted]
    return [temp() / "_runner_file_commands", *paths]

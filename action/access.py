"""Which of the host's paths a step can write, and what the job's earlier steps may have changed."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Optional


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


class Access(NamedTuple):
    """What one step's sandbox could write, and when the step began."""

    # When the step began, in nanoseconds since the epoch.
    start: int
    # For each mount point, whether writing there changes the host's files.
    mounts: dict[str, bool]

    def can_write(self, path: Path) -> bool:
        """Whether the innermost mount that contains path is writable. path must contain no symlinks."""
        return next((self.mounts[str(at)] for at in (path, *path.parents) if str(at) in self.mounts), False)

    def can_replace(self, path: Path) -> bool:
        """Whether the step can rename or replace path.

        A mount point cannot be renamed, and postern turns the parents of a read-only path into mount points.
        """
        holds_read_only = any(not writable and path in Path(at).parents for at, writable in self.mounts.items())
        return self.can_write(path.parent) and str(path) not in self.mounts and not holds_read_only

    def may_have_changed(self, path: Path) -> bool:
        """Compares ctime, because a command can forge mtime. Renaming a file also updates its ctime."""
        within_reach = self.can_replace(path) or not path.is_dir() and self.can_write(path)
        return within_reach and path.lstat().st_ctime_ns >= self.start


class Mount(NamedTuple):
    """A line of /proc/self/mountinfo."""

    device: bytes
    # The folder or file of the file system that is shown at point.
    root: Path
    point: Path
    writable: bool
    kind: bytes

    def sources(self, host: list["Mount"]) -> list[Path]:
        """Returns the host's paths that this mount of a sandbox shows."""
        same = [mount for mount in host if mount.device == self.device]
        found = [m.point / self.root.relative_to(m.root) for m in same if self.root.is_relative_to(m.root)]
        # The scratch space and the overlays are file systems that the host does not have.
        private = not same and self.kind in (b"tmpfs", b"overlay")
        return found if found or private else [self.point]


def parse_mounts(mountinfo: bytes) -> list[Mount]:
    def path(field: bytes) -> Path:
        return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)))

    lines = (line.split(b" ") for line in mountinfo.split(b"\n")[:-1])
    return [Mount(f[2], path(f[3]), path(f[4]), b"rw" in f[5].split(b","), f[-3]) for f in lines]


def views(start: int, sandbox: list[Mount], host: list[Mount]) -> list[Access]:
    """Returns an Access for the paths that are shown in place, then one for each writable path shown elsewhere."""
    sources = {mount: mount.sources(host) if mount.writable else [] for mount in sandbox}
    found = [Access(start, {str(mount.point): mount.point in sources[mount] for mount in sandbox})]
    for moved in (mount for mount in sandbox if mount.point not in sources[mount]):
        inside = [mount for mount in sandbox if mount.point.is_relative_to(moved.point)]
        for source in sources[moved]:
            mounts = {str(source / mount.point.relative_to(moved.point)): bool(sources[mount]) for mount in inside}
            found.append(Access(start, mounts))
    return found


def lookups(path: Path, links_left: int = 40) -> Iterator[Path]:
    """Yields each folder, symlink and file that the kernel visits to resolve path, each with its parent resolved."""
    for name in (*reversed(path.absolute().parents), path.absolute()):
        entry = real(name.parent) / name.name
        if name.name != ".." and os.path.lexists(entry):
            yield entry
            if entry.is_symlink() and links_left > 0:
                yield from lookups(entry.parent / os.readlink(entry), links_left - 1)
                if not entry.exists():
                    return


class History:
    """The job's earlier steps that ran through this action, stored as one JSON line each."""

    def __init__(self, file: Path) -> None:
        self.file = file
        lines = file.read_bytes().splitlines() if file.exists() else []
        self.steps = [Access(*json.loads(line)) for line in lines]

    def add(self, step: Access) -> None:
        with self.file.open("a", encoding="ascii") as file:
            file.write(json.dumps(step) + "\n")

    def could_write(self, folder: Path) -> bool:
        return any(step.can_write(entry) for entry in lookups(folder) for step in self.steps)

    def changed(self, file: Path) -> Optional[Path]:
        """Returns the first folder, symlink or file in file's path that an earlier step may have changed."""
        return next((entry for entry in lookups(file) for step in self.steps if step.may_have_changed(entry)), None)

    def planted_link(self, path: Path) -> Optional[Path]:
        """Returns a symlink in path that may have been made by an earlier step that could not write its target."""
        steps = [step for step in self.steps if not step.can_write(real(path))]
        links = (entry for entry in lookups(path) if entry.is_symlink())
        return next((link for link in links for step in steps if step.may_have_changed(link)), None)

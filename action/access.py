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


def parse_mounts(mountinfo: bytes) -> dict[str, bool]:
    """Reads a sandbox's /proc/self/mountinfo into Access.mounts."""
    mounts = {}
    for line in mountinfo.split(b"\n")[:-1]:
        fields = line.split(b" ")
        point = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), fields[4]))
        device = os.makedev(*map(int, fields[2].split(b":")))
        # The sandbox's empty home and /tmp are in a tmpfs that the host does not have.
        private = fields[-3] == b"tmpfs" and not (os.path.exists(point) and os.stat(point).st_dev == device)
        mounts[point] = b"rw" in fields[5].split(b",") and not private
    return mounts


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

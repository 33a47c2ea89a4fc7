"""The formats in which a step talks to GitHub's runner: workflow commands, and files of names and values."""

import os
import re
import secrets


def annotate(level: str, message: str) -> None:
    """Prints a notice, a warning or an error. The message is escaped, so that it cannot start another command."""
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in escaped)
    print(f"::{level} title=postern::{shown}", flush=True)


def append(variable: str, content: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(content)


def parse_values(text: str) -> dict[str, str]:
    """Reads NAME=VALUE lines and NAME<<DELIMITER blocks. As for the runner on Linux, only LF ends a line."""
    values = {}
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not line:
            continue
        name, *rest = re.split("(=|<<)", line, maxsplit=1)
        if not name or not rest or rest == ["<<", ""]:
            raise ValueError(f"line {number} is neither NAME=VALUE nor NAME<<DELIMITER")
        if rest[0] == "=":
            values[name] = rest[1]
            continue
        block: list[str] = []
        for _, inner in lines:
            if inner == rest[1]:
                break
            block.append(inner)
        else:
            raise ValueError(f"the value that starts on line {number} has no closing delimiter")
        values[name] = "\n".join(block)
    return values


def format_values(values: dict[str, str]) -> str:
    """The delimiter is chosen after the values, so that none can end its block and set another name."""
    delimiter = secrets.token_hex(16)
    return "".join(f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in values.items())

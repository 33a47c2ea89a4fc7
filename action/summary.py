"""Writes a run's result as Markdown, for the job summary."""

import re
from typing import Any

Json = dict[str, Any]

# The runner discards a summary of more than 1 MiB, and the command chooses the names in it.
TABLE_SIZE = 300_000
TEXT_SIZE = 300
MOST_ERRORS = 50
MOST_CHANGES = 50
# A table has these only if postern read some of its requests.
OPTIONAL_COLUMNS = ("method", "path", "ref", "requests")


def literal(value: object) -> str:
    """Escapes value as a Markdown code span, in which nothing becomes a link, a mention or HTML."""
    shown = "".join(c if " " <= c <= "~" and c not in "`|<>\\" else f"\\u{ord(c):04x}" for c in str(value))
    if len(shown) > TEXT_SIZE:
        shown = shown[:TEXT_SIZE] + "..."
    return f"`{shown}`" if shown else ""


def row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |\n"


def table(title: str, entries: list[Json], columns: list[str]) -> str:
    if not entries:
        return f"{title}: nothing.\n\n"
    columns = columns + [column for column in OPTIONAL_COLUMNS if any(column in entry for entry in entries)]
    out = f"{title}:\n\n" + row(["destination", *columns]) + row(["---"] * (len(columns) + 1))
    for shown, entry in enumerate(entries):
        if len(out) > TABLE_SIZE:
            return out + f"\n{len(entries) - shown} more are listed only in the result.\n\n"
        destination = entry.get("host") or entry.get("address", "")
        out += row([literal(destination), *(literal(entry.get(column, "")) for column in columns)])
    return out + "\n"


def warnings(result: Json) -> list[tuple[str, str]]:
    """Returns each warning's message and its hint, which may be empty."""
    return [(problem["message"], problem.get("hint", "")) for problem in result["warnings"][:MOST_ERRORS]]


def changes(files: Json) -> str:
    changed = files.get("changed")
    if not changed:
        return ""
    out = "Changed in overlays, and dropped:\n\n" + row(["path", "change"]) + row(["---"] * 2)
    out += "".join(row([literal(entry["path"]), literal(entry["change"])]) for entry in changed[:MOST_CHANGES])
    more = len(changed[MOST_CHANGES:]) + files["omitted"]
    return out + (f"\nAnd {more} more.\n\n" if more else "\n")


def scripts_part(markdown: str) -> str:
    """Goes after postern's own part, which an unclosed comment or code block would otherwise hide.

    A zero-width space disables each image: its address would send data to a host that is not granted.
    """
    if not markdown.strip():
        return ""
    inert = re.sub(r"(?i)!(?=\[)|<(?=img|image|picture|source|video|audio|svg)", "\\g<0>\u200b", markdown)
    return f"### Written by the script\n\n{inert}\n"


def summary(result: Json, learning: bool) -> str:
    network = result["network"]
    out = f"### postern: {result['status']}, status {result['exitCode']}\n\n"
    out += "".join(f"Error: {literal(problem['message'])}\n\n" for problem in result["errors"][:MOST_ERRORS])
    out += "".join(f"Warning: {literal(message)} {literal(hint)}\n\n" for message, hint in warnings(result))
    denied = "Learning, not enforcing. The policy does not grant" if learning else "Denied"
    out += table(denied, network["denied"], ["port", "protocol", "reason", "count"])
    out += table("Allowed", network["allowed"], ["port", "protocol", "connections", "bytesSent", "bytesReceived"])
    if network["omitted"]:
        out += f"{network['omitted']} more did not fit in the result.\n\n"
    return out + changes(result.get("files", {}))

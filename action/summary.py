"""Writes a run's result as Markdown, for the job summary."""

from typing import Any

Json = dict[str, Any]

# The runner discards a summary of more than 1 MiB, and the command chooses the names in it.
TABLE_SIZE = 400_000
TEXT_SIZE = 300
MOST_ERRORS = 50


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
    out = f"{title}:\n\n" + row(["destination", *columns]) + row(["---"] * (len(columns) + 1))
    for shown, entry in enumerate(entries):
        if len(out) > TABLE_SIZE:
            return out + f"\n{len(entries) - shown} more are listed only in the result.\n\n"
        destination = entry.get("host") or entry.get("address", "")
        out += row([literal(destination), *(literal(entry.get(column, "")) for column in columns)])
    return out + "\n"


def summary(result: Json, learning: bool) -> str:
    network = result["network"]
    out = f"### postern: {result['status']}, status {result['exitCode']}\n\n"
    out += "".join(f"Error: {literal(problem['message'])}\n\n" for problem in result["errors"][:MOST_ERRORS])
    denied = "Learning, not enforcing. The policy does not grant" if learning else "Denied"
    out += table(denied, network["denied"], ["port", "protocol", "reason", "count"])
    out += table("Allowed", network["allowed"], ["port", "protocol", "connections", "bytesSent", "bytesReceived"])
    if network["omitted"]:
        out += f"{network['omitted']} more did not fit in the result.\n\n"
    return out

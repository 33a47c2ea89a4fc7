"""Runs commands in postern's sandboxes.

Server and Binary are both a Client: the first calls `postern serve`, and the second starts `postern run`.
"""

from ._binary import Binary
from ._client import Client, Run
from ._server import Server
from ._values import Call, Destination, Error, Event, Output, Problem, Result

__all__ = [
    "Binary", "Call", "Client", "Destination", "Error", "Event", "Output", "Problem", "Result", "Run", "Server",
]

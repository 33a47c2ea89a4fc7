"""Runs one of CPython's test modules, and reports each test as Go's tests do."""
import importlib
import socket
import sys
import unittest

from test import support

# The module's tests skip a protocol that has no name. A socket of one of these would make the
# kernel load a module, and a network namespace does not confine vsock or Bluetooth.
LEFT_OUT = (
    "AF_ALG", "AF_BLUETOOTH", "AF_QIPCRTR", "AF_TIPC", "PF_CAN", "PF_RDS",
    "IPPROTO_SCTP", "IOCTL_VM_SOCKETS_GET_LOCAL_CID",
)


class Verdicts(unittest.TextTestResult):
    def report(self, verdict: str, test: unittest.TestCase) -> None:
        print(f"\x16--- {verdict}: {test.id().split('.', 2)[-1]}", file=sys.__stdout__, flush=True)

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.verdict = "FAIL"

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.verdict = "PASS"

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        print(f"{test.id()}: {reason}", file=self.stream)
        self.verdict = "SKIP"

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self.report(self.verdict, test)


def main() -> int:
    # No optional resource, such as the internet or large files.
    support.use_resources = []
    support.verbose = 0
    for name in LEFT_OUT:
        vars(socket).pop(name, None)
    tests = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("test." + sys.argv[1]))
    return 0 if unittest.TextTestRunner(resultclass=Verdicts, verbosity=0).run(tests).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())

"""Runs each case through the real binary and the real server. integration/server starts this in its lab.

The binary is $POSTERN, and the server listens at $POSTERN_SOCKET.
"""

import json
import os
import signal
import subprocess
import tempfile
import threading
import time
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import postern
from postern import Call, Event, Output

POSTERN = os.environ["POSTERN"]
WEB = {"network": {"grants": ["web.example"]}}
QUICK = {"limits": {"grace": "50ms"}}
EVERY_BYTE = bytes(range(256))


def sh(script, policy=None, **options):
    return Call(["sh", "-c", script], policy, **options)


def output(items, stream="stdout"):
    return b"".join(item.data for item in items if isinstance(item, Output) and item.stream == stream)


def read_line(run):
    line = b""
    while not line.endswith(b"\n"):
        line += output([next(run)])
    return line


def cli(*args):
    return subprocess.run([POSTERN, *args], check=True, capture_output=True, text=True).stdout


def codes(problems):
    return [problem.code for problem in problems]


class Cases:
    def setUp(self):
        folder = tempfile.TemporaryDirectory(dir=".")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()

    def eventually(self, check):
        deadline = time.monotonic() + 10
        while not check():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def test_the_result_has_the_status_and_both_streams(self):
        result = self.client.run(sh("cat; echo err >&2; exit 3", stdin="é\n", labels={"job": "-a=b, c"}))
        self.assertEqual((result.status, result.exit_code), ("exited", 3))
        self.assertEqual((result.stdout, result.stderr, result.truncated), ("é\n".encode(), b"err\n", False))
        self.assertEqual(result.json["labels"], {"job": "-a=b, c"})

    def test_arguments_and_bytes_arrive_as_they_are(self):
        args = ["--json", "$(id)", "a b\n", "", "😀"]
        self.assertEqual(self.client.run(Call(["printf", "%s|", *args])).stdout.decode(), "|".join(args) + "|")
        self.assertEqual(self.client.run(Call(["cat"], stdin=EVERY_BYTE)).stdout, EVERY_BYTE)

    def test_a_grant_holds_for_one_call(self):
        allowed = self.client.run(sh("curl -fsS web.example", WEB))
        self.assertEqual(allowed.stdout, b"hello from web.example\n")
        self.assertEqual([(flow.host, flow.port) for flow in allowed.allowed], [("web.example", 80)])
        denied = self.client.run(sh("curl -fsS web.example; true", fail_on_denial=True))
        self.assertEqual(denied.exit_code, 123)
        self.assertEqual((denied.denied[0].host, denied.denied[0].reason), ("web.example", "not-granted"))

    def test_a_refusal_is_a_result(self):
        call = sh("true", {"network": {"grants": ["web..example"]}}, stdin=EVERY_BYTE * 1024)
        with self.client.start(call, open_stdin=True) as run:
            run.write("unread")
            self.assertEqual([item.type for item in run], ["ended"])
        for result in run.wait(), self.client.run(call):
            self.assertEqual((result.status, result.exit_code), ("refused", 125))
            self.assertEqual([(p.code, p.path) for p in result.errors], [("INVALID_VALUE", "/network/grants/0")])

    def test_a_policy_can_be_larger_than_a_pipe(self):
        policy = {"env": [f"V{n}={'x' * 1000}" for n in range(100)]}
        self.assertEqual(self.client.run(sh('echo "${#V99}"', policy)).stdout, b"1000\n")

    def test_variables_come_from_environ(self):
        os.environb.update({b"OWN": b"own", b"LATIN": b"\xe9"})
        self.addCleanup(lambda: [os.environ.pop(name) for name in ("OWN", "LATIN")])
        script, policy = 'echo "$OWN,$TOKEN"', {"env": ["OWN"], "secrets": [{"name": "TOKEN", "optional": True}]}
        self.assertEqual(self.client.run(sh(script, policy)).stdout, b"own,\n")
        call = sh(script, policy, environ={"TOKEN": "a-long-token"})
        result = self.client.run(call)
        self.assertEqual((result.stdout, codes(result.warnings)), (b",[masked:TOKEN]\n", ["UNSET_VARIABLE"]))
        self.assertNotIn("a-long-token", repr(call))

    def test_changes_are_kept_beside_cwd(self):
        work = self.folder / "work"
        work.mkdir()
        policy = {"filesystem": {"overlay": [str(work)]}}
        result = self.client.run(sh("echo new > file", policy, cwd=work, keep_changes="../kept", trace_files=True))
        self.assertEqual(result.json["files"]["changed"], [{"path": str(work / "file"), "change": "added"}])
        self.assertIn("denied", result.json["files"])
        self.assertIn("+new", cli("diff", self.folder / "kept"))

    def test_an_installation_gets_its_folder(self):
        (self.folder / "note").write_text("bound")
        call = Call(["cat", "/work/note"], installation="acme/tool", bind={"work": self.folder}, actor="ann")
        result = self.client.run(call)
        self.assertEqual((result.errors, result.stdout, result.json["actor"]), ([], b"bound", "ann"))
        self.assertEqual(self.client.run(Call(**{**vars(call), "agent_run": "absent"})).status, "refused")

    def test_clipped_output_is_marked(self):
        self.assertTrue(self.client.run(Call(["seq", "9999"], {"limits": {"maxOutput": 1024}})).truncated)

    def test_a_stream_has_events_around_the_output(self):
        with self.client.start(sh("echo err >&2; curl -fsS web.example; curl -s other.example", WEB)) as run:
            items = list(run)
        self.assertEqual((items[0].type, items[-1].type, run.wait().id), ("started", "ended", run.id))
        self.assertEqual((output(items), output(items, "stderr")), (b"hello from web.example\n", b"err\n"))
        places = {(e.type, e.destination.host) for e in items if isinstance(e, Event) and e.destination}
        self.assertEqual(places, {("allowed", "web.example"), ("denied", "other.example")})
        self.assertEqual((run.wait().stdout, list(run)), (b"", []))

    def test_stdin_is_closed_unless_it_is_asked_for(self):
        with self.client.start(Call(["cat"], stdin="all")) as run:
            self.assertRaises(ValueError, run.write, "more")
            self.assertEqual(output(run), b"all")

    def test_a_dialogue(self):
        with self.client.start(Call(["cat"], stdin="first\n"), open_stdin=True) as run:
            self.assertEqual(read_line(run), b"first\n")
            for line in b"second\n", b"\xff\n":
                run.write(line)
                self.assertEqual(read_line(run), line)
            run.close_stdin()
            self.assertEqual((run.wait().status, run.wait().exit_code), ("exited", 0))

    def test_long_input_does_not_wait_for_the_output_to_be_read(self):
        data = os.urandom(5 << 20)
        with self.client.start(Call(["cat"]), open_stdin=True) as run:
            run.write(data)
            run.close_stdin()
            self.assertTrue(output(run) == data)

    def test_input_that_the_command_leaves_is_dropped(self):
        with self.client.start(Call(["head", "-c", "1"]), open_stdin=True) as run:
            run.write(bytes(5 << 20))
            self.assertEqual(run.wait().exit_code, 0)
            run.write("late")
            run.cancel()

    def start_fetcher(self, policy):
        script = "while read -r _; do curl -fs web.example || echo denied; done"
        return self.client.start(sh(script, policy), open_stdin=True)

    def fetch(self, run):
        run.write("\n")
        return read_line(run)

    def update_errors(self, run, policy):
        with self.assertRaisesRegex(postern.Error, f"cannot update {run.id}") as caught:
            run.update(policy)
        return caught.exception.problems

    def test_an_update_grants_and_revokes(self):
        with self.start_fetcher(None) as run:
            self.assertEqual(self.fetch(run), b"denied\n")
            self.assertEqual(run.update(WEB), [])
            self.assertEqual(self.fetch(run), b"hello from web.example\n")
            warnings = run.update({"limits": {"timeout": "1ms"}})
            self.assertEqual(codes(warnings), ["NOT_ENFORCED"])
            self.assertEqual(self.fetch(run), b"denied\n")

    def test_a_refused_update_is_raised_and_changes_nothing(self):
        with self.start_fetcher(WEB) as run:
            errors = self.update_errors(run, {"network": {"grants": ["web..example"]}})
            self.assertEqual([(p.code, p.path) for p in errors], [("INVALID_VALUE", "/network/grants/0")])
            self.assertEqual(self.fetch(run), b"hello from web.example\n")

    def test_an_update_after_the_end_is_raised_and_spares_the_next_run_of_that_name(self):
        name = uuid.uuid4().hex
        with self.client.start(Call(["true"], name=name)) as ended:
            self.eventually(lambda: name not in cli("ps"))
            self.assertEqual(codes(self.update_errors(ended, WEB)), ["NOT_FOUND"])
        with self.client.start(Call(["cat"], name=name), open_stdin=True):
            self.assertEqual(codes(self.update_errors(ended, WEB)), ["NOT_FOUND"])

    def test_a_command_cannot_ignore_cancel_from_another_thread(self):
        with self.client.start(sh("trap '' TERM INT; echo up; sleep 600", QUICK)) as run:
            read_line(run)
            threading.Thread(target=run.cancel).start()
            self.assertEqual((run.wait().status, run.wait().json["signal"]), ("stopped", "SIGKILL"))

    def test_cancel_after_an_end_that_has_not_been_read(self):
        with self.client.start(Call(["true"])) as run:
            self.eventually(lambda: run.id not in cli("ps"))
            run.cancel()
            self.assertEqual(run.wait().status, "exited")

    def test_leaving_the_block_stops_a_command_whose_output_is_unread(self):
        with self.assertRaises(KeyError), self.client.start(Call(["yes"], QUICK)) as run:
            read_line(run)
            raise KeyError
        self.assertEqual(run.wait().status, "stopped")

    def test_a_refused_call_leaves_the_owner_of_its_name_alone(self):
        call = Call(["cat"], name=uuid.uuid4().hex)
        with self.client.start(call, open_stdin=True) as owner:
            with self.client.start(call, open_stdin=True) as second:
                second.write("stray\n")
                second.close_stdin()
                second.cancel()
            self.assertEqual(codes(second.wait().errors), ["NAME_IN_USE"])
            owner.write("mine\n")
            self.assertEqual(read_line(owner), b"mine\n")

    def test_an_interrupted_wait_ends_the_run(self):
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, signal.default_int_handler))

        def interrupt(name):
            self.eventually(lambda: (self.folder / name).exists())
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        for wait in self.client.run, lambda call: self.client.start(call).wait():
            name = uuid.uuid4().hex
            policy = {"filesystem": {"write": [str(self.folder)]}}
            threading.Thread(target=interrupt, args=[name]).start()
            with self.assertRaises(KeyboardInterrupt):
                wait(sh(f"sleep 0.2; touch {name}; exec sleep 600", policy, name=name, cwd=self.folder))
            self.eventually(lambda: name not in cli("ps"))

    def test_calls_at_once_stay_apart_and_leave_nothing_open(self):
        def echo(text):
            with self.client.start(Call(["cat"], {}), open_stdin=True) as run:
                run.write(text)
                run.close_stdin()
                return output(run).decode()

        def held():
            return len(os.listdir("/proc/self/fd")) + threading.active_count()

        before = held()
        with ThreadPoolExecutor(4) as pool:
            self.assertEqual("".join(pool.map(echo, "abcdefgh")), "abcdefgh")
        self.eventually(lambda: held() <= before)

    def test_mistakes_are_raised(self):
        self.assertRaisesRegex(TypeError, "never shell text", Call, "ls -l")
        self.assertRaisesRegex(ValueError, "has =", Call, ["true"], labels={"a=b": "c"})
        self.assertRaisesRegex(ValueError, "empty", self.client.run, Call(["true"], bind={"work": ""}))


class ThroughBinary(Cases, unittest.TestCase):
    client = postern.Binary(POSTERN)

    def test_a_missing_program(self):
        self.assertRaisesRegex(postern.Error, "cannot find", postern.Binary, self.folder / "absent")

    def test_a_killed_postern_is_an_error(self):
        with self.client.start(Call(["sleep", "600"])) as run:
            os.kill(json.loads(cli("inspect", "--json", run.id))["pid"], signal.SIGKILL)
            self.assertRaisesRegex(postern.Error, "status -9 and no result", run.wait)


class ThroughServer(Cases, unittest.TestCase):
    client = postern.Server(os.environ["POSTERN_SOCKET"])

    def test_a_missing_server(self):
        client = postern.Server(self.folder / "absent")
        for call in client.run, client.start:
            self.assertRaisesRegex(postern.Error, "no answer from the server at .*absent", call, Call(["true"]))

    def test_a_request_that_is_too_large(self):
        with self.assertRaises(postern.Error) as caught:
            self.client.run(Call(["cat"], stdin=bytes(32 << 20)))
        self.assertEqual(codes(caught.exception.problems), ["TOO_LARGE"])

    def test_input_that_cannot_be_sent_ends_the_run(self):
        link = self.folder / "s"
        link.symlink_to(os.environ["POSTERN_SOCKET"])
        with postern.Server(link).start(Call(["cat"]), open_stdin=True) as run:
            link.unlink()
            run.write("lost")
            self.assertRaisesRegex(postern.Error, "input could not be sent", run.wait)
        self.eventually(lambda: run.id not in cli("ps"))

    def test_a_killed_server_is_an_error(self):
        path = self.folder / "s"
        with subprocess.Popen([POSTERN, "serve", "--socket", path], stderr=subprocess.PIPE) as server:
            try:
                self.assertTrue(any(b"listening" in line for line in server.stderr))
                run = postern.Server(path).start(Call(["sleep", "600"]))
            finally:
                server.kill()
        self.assertRaises(postern.Error, run.wait)

"""Running tests in Triton's interpreter.

Triton reads TRITON_INTERPRET when it defines a kernel, so such tests need a process in which it is set. This process
collects them as usual, and asks a second pytest to run each one. So each is selected and reported by its own name.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection

import pytest

CONNECTION = "TGMETRICS_TEST_CONNECTION"
"""In the second process, this variable holds the file descriptor on which the names of tests arrive."""


class Interpreter:
    """The second process. It starts when a test needs it, and again after a crash."""

    def __init__(self, root, files):
        self.root, self.files, self.process = root, files, None

    def _start(self):
        self.connection, theirs = multiprocessing.Pipe()
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *self.files],
            cwd=self.root,
            env={**os.environ, "TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": "", CONNECTION: str(theirs.fileno())},
            stdout=self.log,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
        )
        theirs.close()

    def run(self, test):
        """The outcome of the test with this node id, and pytest's text about it."""
        if self.process is None:
            self._start()
        try:
            self.connection.send(test)
            return self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            self.log.seek(0)
            output = self.log.read()[-6000:]
            self.stop()
            return "failed", f"The interpreter's process ended with status {status}.\n{output}"

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.connection.close()
            self.log.close()
            self.process = None


class InterpretedTest(pytest.Item):
    """Stands for a test that runs in the second process."""

    def __init__(self, *, test, interpreter, **others):
        super().__init__(**others)
        self.test, self.interpreter = test, interpreter
        self.own_markers.extend(test.own_markers)

    def runtest(self):
        outcome, text = self.interpreter.run(self.nodeid)
        if outcome == "skipped":
            pytest.skip(text)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)

    def reportinfo(self):
        return self.test.reportinfo()


def stand_ins(config, tests):
    interpreter = Interpreter(config.rootpath, sorted({test.path for test in tests}))
    config.add_cleanup(interpreter.stop)
    return [
        InterpretedTest.from_parent(test.parent, name=test.name, test=test, interpreter=interpreter) for test in tests
    ]


class Server:
    """The second process's plugin, which replaces pytest's loop over all tests."""

    def __init__(self):
        self.connection, self.reports = Connection(int(os.environ.pop(CONNECTION))), []

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if session.testsfailed:  # pytest's own loop reports errors of collection.
            return None
        tests = {test.nodeid: test for test in session.items}
        while True:
            try:
                test = tests[self.connection.recv()]
            except EOFError:
                return True
            self.reports.clear()
            test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
            worst = max(self.reports, key=lambda report: (report.failed, report.skipped))
            self.connection.send((worst.outcome, worst.longreprtext))

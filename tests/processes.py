"""Helpers for tests that need processes of their own."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
import traceback
import warnings

PATIENCE = 120  # Seconds after which a process counts as hung.


def start_python(code, *args, cwd, **variables):
    return subprocess.Popen(
        [sys.executable, *(["-c", textwrap.dedent(code)] if code else []), *args],
        cwd=cwd,
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """The exit status, the output and the errors. A hung process is killed with its children."""
    try:
        out, errors = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, out, errors


def start_fork(function, *args):
    """Call `function` in a forked child. Gives a function that waits for its result, which is
    None if the child was killed."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            signal.alarm(PATIENCE)
            try:
                outcome = function(*args), ""
            except BaseException:
                outcome = None, traceback.format_exc()
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)

    def wait():
        with open(reader, "rb") as pipe:
            data = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        result, failure = pickle.loads(data) if status == 0 else (None, "")
        assert not failure, failure
        return result

    return wait


def in_fork(function, *args):
    return start_fork(function, *args)()

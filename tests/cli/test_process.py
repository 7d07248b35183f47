import json
import logging
import resource
import subprocess
import sys

import pytest
from click.testing import CliRunner

from shepherd.cli import main
from shepherd.cli.process import LogFormatter
from shepherd.cli.serve import serve
from shepherd.errors import ConfigError, Unavailable


def test_text_in_a_message_cannot_pass_for_a_record():
    text = "a\n2026-01-01 00:00:00,000 INFO forged\r\x1b[2K\u2028\x85"
    record = logging.LogRecord("shepherd", logging.WARNING, "", 0, "It said %s", (text,), None)
    first, second = LogFormatter().format(record).splitlines()
    assert first.endswith("WARNING It said a")
    assert second == r"  | 2026-01-01 00:00:00,000 INFO forged\r\x1b[2K\u2028\x85"


@pytest.mark.parametrize(("waiters", "warns"), [(500, False), (1000, True)])
def test_the_limit_on_open_files_is_raised_and_a_shortfall_is_named(waiters, warns):
    program = f"""
import resource
from shepherd.cli.process import make_room_for
resource.setrlimit({resource.RLIMIT_NOFILE}, (256, 1024))
make_room_for({waiters})
print(resource.getrlimit({resource.RLIMIT_NOFILE})[0])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, "LimitNOFILE" in done.stderr) == ("1024\n", warns)


def serve_raising(monkeypatch, *errors):
    def fail(**_):
        raise ExceptionGroup("outer", [ExceptionGroup("inner", errors)])

    monkeypatch.setattr(serve, "callback", fail)
    return CliRunner().invoke(main, ["serve"])


@pytest.mark.parametrize(("kind", "code"), [(ConfigError, 2), (Unavailable, 1)])
def test_an_expected_failure_inside_task_groups_is_a_message(monkeypatch, kind, code):
    result = serve_raising(monkeypatch, kind("Mend it."), kind("Mend it."))
    assert (result.exit_code, result.output) == (code, "Error: Mend it.\n")


def test_a_bug_beside_an_expected_failure_keeps_its_traceback(monkeypatch):
    result = serve_raising(monkeypatch, Unavailable("It is down."), KeyError("bug"))
    assert isinstance(result.exception, ExceptionGroup)


def test_in_json_even_warnings_stray_prints_and_a_crash_are_one_object_a_line():
    program = """
import logging, subprocess, sys, warnings
from shepherd.cli.process import start_logging
from shepherd.sheep.launchers import guard_process
start_logging("error", "json")
logging.getLogger("shepherd.x").error("a\\n%s", "\\udc80", extra={"job": "j1", "level": "forged"})
warnings.warn("old")
print("two", "words", file=sys.stderr)
guard = f"import runpy; runpy.run_path({guard_process.__file__!r})['warn']('left')"
subprocess.run([sys.executable, "-c", guard])
raise KeyError("bug")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    logged, warned, printed, guard, crash = map(json.loads, done.stderr.splitlines())
    assert (logged["message"], logged["job"], logged["level"]) == ("a\n\udc80", "j1", "error")
    assert (warned["level"], printed["message"], guard["message"]) == ("warning", "two words", "left")
    assert (crash["level"], crash["exception"].endswith("KeyError: 'bug'")) == ("critical", True)

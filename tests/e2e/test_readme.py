"""The README's own commands, typed into a shell, and its index of the docs."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

from tests.fixtures.support import ROOT, free_port, missing, started, until

PAGE = (ROOT / "README.md").read_text()


def test_a_newcomer_gets_the_results_that_the_readme_shows(tmp_path, monkeypatch):
    if not shutil.which("curl"):
        missing("curl")
    port = free_port()
    page = PAGE.replace("127.0.0.1:5000", f"127.0.0.1:{port}")
    monkeypatch.setenv("SHEPHERD_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs", "docs")

    def run(*command):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    lines = [line for line in lines if not line.startswith(("make ", "source .venv/"))]
    start = next(number for number, line in enumerate(lines) if line.startswith("shepherd serve"))
    for line in lines[:start]:
        run("sh", "-c", line)
    serve, log = f"exec {lines[start].partition('#')[0]} --port {port}", tmp_path / "node.log"
    with log.open("w") as file, started(["sh", "-c", serve], stderr=file) as node:
        try:
            until(lambda: "listening" in log.read_text() or node.poll() is not None)
            for line in lines[start + 1 :]:
                shown = re.search(r"# (\{.*?)(?:\.\.\.)?$", line)
                assert run("sh", "-c", line).startswith(shown[1] if shown else "")
            _, script = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
            assert run(sys.executable, "-c", script) == script.rpartition("  # ")[2]
            history = json.loads(run("shepherd", "models", "hello", "--json"))["deployments"]
        finally:
            node.terminate()
    assert [(each["version"], each["state"]) for each in history] == [("2", "rolled_back")]
    result = json.loads((tmp_path / "results/cli.md/output").read_text())
    assert result["bytes"] == (ROOT / "docs/cli.md").stat().st_size


def test_the_first_example_is_the_one_that_the_gateways_tests_run():
    config, script = re.findall(r"```(?:yaml|python)\n.*?```", PAGE, re.DOTALL)[:2]
    assert config in (page := (ROOT / "docs/gateway.md").read_text()) and script in page


def test_the_readme_links_to_every_page_of_the_docs():
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    assert pages - set(re.findall(r"\]\((docs/[^)#]+)", PAGE)) == set()

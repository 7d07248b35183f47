"""A real agent on loopback, and the node's end of its connections."""

import asyncio
import hashlib
import subprocess
import sys
from types import SimpleNamespace

import pytest

from shepherd.errors import Malformed, Unavailable
from shepherd.sheep.launchers.kubernetes.link import AgentLink
from tests.fixtures.support import eventually, free_port, until

TOKEN = b"the token"


@pytest.fixture
def agent(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("pod"), free_port()
    (folder / "link").mkdir(), (folder / "work").mkdir()
    arguments = [folder, str(port), "uid", hashlib.sha256(TOKEN).hexdigest()]
    with subprocess.Popen([sys.executable, "-m", "shepherd.sheep.agent", *arguments]) as process:
        until((folder / "link/log").exists)
        link = AgentLink("127.0.0.1", port, "uid", TOKEN)
        yield SimpleNamespace(
            process=process, port=port, link=link, work=folder / "work", log=folder / "link/log"
        )
        process.kill()


@pytest.mark.parametrize(
    ("pod", "token", "why"), [("uid", b"a guess", "broke"), ("other", TOKEN, "Another pod")]
)
async def test_only_its_own_node_and_pod_make_a_link(agent, tmp_path, pod, token, why):
    (agent.work / "1/outputs").mkdir(parents=True)
    (agent.work / "1/outputs/private").touch()
    stranger = AgentLink("127.0.0.1", agent.port, pod, token)
    for attempt in (stranger.keep(print, print, print), stranger.take(tmp_path / "1", 100)):
        with pytest.raises(Unavailable, match=why):
            await attempt
    await agent.link.take(tmp_path / "1", 100)
    assert (tmp_path / "1/outputs/private").exists()


async def test_the_end_of_a_runner_is_noticed_and_the_agent_ends_with_its_link(agent):
    printed = bytearray()
    keeping = asyncio.create_task(agent.link.keep(printed.extend, print, lambda: None))
    await agent.link.flush()
    agent.log.write_bytes(b"last words")
    await agent.link.flush()
    assert printed == b"last words"
    await eventually(lambda: agent.link.out_of_touch)
    keeping.cancel()
    await eventually(lambda: agent.process.poll() == 0)


def test_an_agent_whose_pod_is_deleted_reports_no_error(agent):
    agent.process.terminate()
    assert agent.process.wait() == 0


async def test_only_regular_outputs_within_the_limit_are_taken_and_nothing_stays(agent, tmp_path):
    for ticket in "12":
        (outputs := agent.work / ticket / "outputs").mkdir(parents=True)
        (outputs / "mine").write_bytes(b"12345")
        (outputs / "link").symlink_to(__file__)
    await agent.link.take(tmp_path / "1", 5)
    assert [path.name for path in (tmp_path / "1/outputs").iterdir()] == ["mine"]
    with pytest.raises(Malformed, match="output_size"):
        await agent.link.take(tmp_path / "2", 4)
    await eventually(lambda: not any(agent.work.iterdir()))

"""What every launcher promises."""

import asyncio
import signal

import pytest

from shepherd.errors import BrokenVersion
from shepherd.jobs import Target
from shepherd.sheep.launchers.launcher import KEPT_OUTPUT
from tests.sheep.launchers.rig import alive, said

FOREVER = 3600


@pytest.fixture(params=["bare", "docker"])
def rig(request):
    return request.getfixturevalue(request.param)


async def test_runner_gets_its_folders_and_variables(rig, monkeypatch):
    monkeypatch.delenv("HF_HOME", raising=False)
    script = """
for name in ("LINK", "CACHE"):
    open(os.environ["SHEPHERD_" + name] + "/mark", "w").close()
say(dict(os.environ))
"""
    await rig.launcher.prepare(rig.target, print)
    _, spec = await rig.start(script, env={"LANGUAGE": "čeština", "SHEPHERD_LINK": "/elsewhere"})
    variables = await said(spec)
    assert (spec.link / "mark").exists() and (spec.cache / "mark").exists()
    assert variables["HF_HOME"] == variables["SHEPHERD_CACHE"] + "/huggingface"
    assert variables["PYTHONUNBUFFERED"] == "1"
    assert variables["LANGUAGE"] == "čeština"


async def test_config_may_choose_hf_home(rig):
    assert await rig.ask("say(os.environ['HF_HOME'])", env={"HF_HOME": "/weights"}) == "/weights"


async def test_exit_has_the_code_and_the_end_of_the_output(rig):
    process, _ = await rig.start(r"print('x' * 500_000); os.write(1, b'\xff last words'); sys.exit(3)")
    ended = await process.wait()
    assert (ended.code, ended.signal, ended.out_of_memory) == (3, None, False)
    assert "last words" in ended.output
    assert len(ended.output) <= KEPT_OUTPUT


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
async def test_exit_names_the_signal(rig, number):
    process, _ = await rig.start(f"os.kill(os.getpid(), {number:d})")
    ended = await process.wait()
    assert (ended.code, ended.signal, ended.out_of_memory) == (None, number, False)


async def test_stop_lets_the_runner_finish_and_does_not_sit_out_the_grace(rig):
    process, spec = await rig.start("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); say(); hang()")
    await said(spec)
    await process.stop(FOREVER)
    assert (await process.wait()).code == 7


async def test_stop_kills_a_stubborn_runner_and_its_children(rig):
    script = "signal.signal(signal.SIGTERM, signal.SIG_IGN); fork_stubborn_child(); say(); hang()"
    process, spec = await rig.start(script)
    await said(spec)
    assert alive(spec.work)
    await process.stop(0.05)
    assert not alive(spec.work)
    assert (await process.wait()).signal == signal.SIGKILL


async def test_children_neither_delay_the_exit_nor_survive_the_stop(rig):
    process, spec = await rig.start("fork_stubborn_child(); sys.exit(4)")
    assert (await process.wait()).code == 4
    await process.stop(0.05)
    assert not alive(spec.work)


@pytest.mark.parametrize("ending", ["hang()", "os.kill(os.getpid(), 9)"])
async def test_child_that_starts_its_own_session_ends_with_the_runner(rig, ending):
    process, spec = await rig.start(f"fork_daemon(); fork_daemon(orphan=False); say(); {ending}")
    await said(spec)
    await process.stop(0.05)
    assert not alive(spec.work)


async def test_wait_may_be_cancelled_repeated_and_shared(rig):
    process, spec = await rig.start("say(); hang()")
    cancelled, *waiters = [asyncio.create_task(process.wait()) for _ in range(3)]
    await said(spec)
    cancelled.cancel()
    await asyncio.gather(process.stop(FOREVER), process.stop(FOREVER))
    exits = {*await asyncio.gather(*waiters), await process.wait()}
    assert [ended.signal for ended in exits] == [signal.SIGTERM]


async def test_cancelled_stop_still_ends_the_runner(rig):
    process, spec = await rig.start(
        "signal.signal(signal.SIGTERM, lambda *_: say(name='asked')); say(); hang()"
    )
    await said(spec)
    stopping = asyncio.create_task(process.stop(FOREVER))
    await said(spec, "asked")
    stopping.cancel()
    await asyncio.wait([stopping])
    assert (await process.wait()).signal == signal.SIGKILL


async def test_version_that_is_gone_is_broken(rig):
    gone = Target("gone", "1", "sha256:" + "0" * 64)
    with pytest.raises(BrokenVersion, match="gone"):
        await rig.launcher.prepare(gone, print)
    with pytest.raises(BrokenVersion, match="gone"):
        await rig.start("", target=gone)


async def test_variable_that_no_process_can_have_is_broken(rig):
    with pytest.raises(BrokenVersion):
        await rig.start("", env={"NAME": "a\0b"})

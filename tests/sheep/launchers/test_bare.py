import os
import signal
import sys

import psutil

from tests.fixtures.support import eventually
from tests.sheep.launchers.rig import alive, said


async def test_runner_is_the_nodes_python_in_the_models_folder_and_its_own_group(bare, model):
    answer = await bare.ask("say([sys.prefix, os.getcwd(), os.getpgrp() == os.getpid()])")
    assert answer == [sys.prefix, str(model), True]


async def test_runner_inherits_all_but_the_nodes_secrets(bare, monkeypatch):
    monkeypatch.setenv("S3_SECRET", "hush")
    monkeypatch.setenv("HF_HOME", "/weights")
    variables = await bare.ask("say(dict(os.environ))")
    assert variables["HF_HOME"] == "/weights"
    assert "S3_SECRET" not in variables


async def test_runner_sees_only_its_sheeps_gpus(bare):
    script = "say([os.environ['CUDA_VISIBLE_DEVICES'], os.environ['CUDA_DEVICE_ORDER']])"
    greedy = {"CUDA_VISIBLE_DEVICES": "0,1,2"}
    assert await bare.ask(script, env=greedy) == ["", "PCI_BUS_ID"]
    assert await bare.ask(script, env=greedy, gpus=("GPU-a", "GPU-b")) == ["GPU-a,GPU-b", "PCI_BUS_ID"]


async def test_libraries_are_compiled_only_once(bare, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert await bare.ask("import zmq; say(os.path.exists(zmq.__cached__))")


async def test_swaps_leak_no_process_or_descriptor(bare):
    node = psutil.Process()
    children, descriptors = set(node.children()), node.num_fds()
    for _ in range(20):
        process, _ = await bare.start("hang()")
        await process.stop(5)
    await eventually(lambda: set(node.children()) <= children and node.num_fds() <= descriptors)


async def test_child_in_its_own_session_is_asked_to_terminate(bare):
    script = """
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: (say(name="asked"), sys.exit()))
    say()
hang()
"""
    process, spec = await bare.start(script)
    await said(spec)
    await process.stop(3600)
    assert await said(spec, "asked")


async def test_runner_and_its_children_do_not_outlast_a_killed_supervisor(bare):
    process, spec = await bare.start("fork_daemon(orphan=False); say(os.getppid()); hang()")
    os.kill(await said(spec), signal.SIGKILL)
    assert (await process.wait()).signal == signal.SIGKILL
    await process.stop(5)
    assert not alive(spec.work)


async def test_program_starts_with_the_usual_signals_and_no_input(bare):
    script = "cat; grep SigIgn /proc/self/status"
    bare.started.append(process := bare.launcher.run(bare.spec(""), ["sh", "-c", script]))
    ignored = int((await process.wait()).output.split()[-1], 16)
    assert not [number for number in (signal.SIGTERM, signal.SIGPIPE) if ignored >> (number - 1) & 1]


async def test_program_that_cannot_be_run_is_named(bare):
    bare.started.append(process := bare.launcher.run(bare.spec(""), ["no-such-server"]))
    ended = await process.wait()
    assert ended.code == 127 and "'no-such-server' cannot be run" in ended.output

"""A container's output arrives whole and once, however the engine's stream ends."""

import asyncio
from itertools import islice
from types import SimpleNamespace

import pytest
from docker import APIClient

from shepherd.images import Engine
from shepherd.sheep.launchers.container_output import follow_output

PRINTED = b"one\n" + b"w" * 40_000 + b"\ntwo\nno newline"
"""The engine records the long line in three pieces."""


@pytest.fixture(scope="module")
def ended(docker_client, base_image):
    program = f"import os; os.write(1, {PRINTED!r})"
    container = docker_client.containers.run(
        base_image, ["python3", "-c", program], detach=True, network_mode="none"
    )
    try:
        container.wait()
        yield container.id
    finally:
        container.remove(force=True)


@pytest.mark.parametrize("dropped", [False, True], ids=["ends-early", "is-dropped"])
@pytest.mark.parametrize("entries", range(7))
async def test_a_stream_that_breaks_off_loses_and_repeats_nothing(ended, monkeypatch, entries, dropped):
    logs = APIClient.logs

    def first_logs(*arguments, **options):
        monkeypatch.undo()
        yield from islice(logs(*arguments, **options), entries)
        if dropped:
            raise ConnectionResetError

    monkeypatch.setattr(APIClient, "logs", first_logs)
    engine, heard = Engine(), bytearray()
    try:
        await follow_output(engine, ended, heard.extend)
    finally:
        await engine.close()
    assert (len(heard), heard == PRINTED) == (len(PRINTED), True)


@pytest.mark.parametrize("entries", range(6))
async def test_two_streams_whose_times_cross_arrive_once(entries):
    log = [b"2026-01-01T00:00:10.000%d00000Z %d\n" % (at, n) for n, at in enumerate([2, 5, 1, 5, 7])]
    api = SimpleNamespace(
        logs=lambda _, follow, **__: log[:entries] if follow else log,
        inspect_container=lambda _: {"State": {"Running": False}},
    )
    engine = SimpleNamespace(call=lambda read: asyncio.to_thread(read, SimpleNamespace(api=api)))
    await follow_output(engine, "ended", (heard := bytearray()).extend)
    assert heard == b"0\n1\n2\n3\n4\n"

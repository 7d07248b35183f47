"""A container's output arrives whole and once, however the engine's stream ends."""

from itertools import islice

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

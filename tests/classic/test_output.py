"""A bare classic runner's two streams, on their way into one log."""

import pytest

from shepherd.sheep.runners.classic.process import _Stream
from tests.fixtures.support import eventually


@pytest.fixture
async def streams(tmp_path):
    """`write(name, data)` returns once the data has been read."""
    log = bytearray()
    both = [_Stream(tmp_path / name, log.extend, tmp_path / f"{name}.log", None) for name in ("out", "err")]

    async def write(name, data):
        (tmp_path / name).write_bytes(data)
        file = tmp_path / f"{name}.log"
        await eventually(lambda: file.exists() and file.read_bytes().endswith(data))

    yield write, log, both
    for stream in both:
        stream.close()


async def test_neither_stream_cuts_the_others_line(streams):
    write, log, (out, _) = streams
    await write("out", b"first\nit is open-")
    await write("err", b"10%\r")
    await write("out", b"sesame\nno end")
    assert log == b"first\n10%\rit is open-sesame\n"
    await out.catch_up()
    assert log.endswith(b"\nno end")


async def test_an_endless_line_is_not_held_back(streams):
    write, log, _ = streams
    for letter in (b"a", b"b"):
        await write("out", letter * 40_000)
    assert log == b"a" * 40_000 + b"b" * 40_000

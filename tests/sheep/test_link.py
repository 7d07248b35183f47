import errno
import itertools
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import zmq
import zmq.asyncio
from hypothesis import given, settings
from hypothesis import strategies as st

from shepherd.runner import protocol
from shepherd.runner.protocol import (
    MARK_START,
    Cancel,
    ProtocolError,
    Recalled,
    Stop,
    log_records,
    start_mark,
)
from shepherd.sheep.runners.link import Link, OutputSplitter
from tests.fixtures.support import eventually

fuzz = settings(max_examples=200, derandomize=True, database=None, deadline=None)
tickets = st.lists(st.integers(0, 10**18 - 1), min_size=1, max_size=3)
lookalikes = st.sampled_from([b"\0", b"\n", b",", b"7", MARK_START, MARK_START[:5]])


def splitter_into(events):
    """Text, lists of tickets that start, and for a job's own text (ticket, text)."""
    return OutputSplitter(
        lambda text, job: events.append(text if job is None else (job, text)), events.extend
    )


def split(chunks):
    """Text and lists of tickets, in order, with neighbouring texts joined."""
    events = []
    splitter = splitter_into(events)
    for chunk in chunks:
        splitter.feed(chunk)
    groups = itertools.groupby(events, type)
    return [event for kind, group in groups for event in ([b"".join(group)] if kind is bytes else group)]


@fuzz
@given(st.lists(st.binary(max_size=4) | lookalikes | tickets.map(start_mark)), st.data())
def test_it_does_not_matter_where_reads_end(pieces, data):
    stream = b"".join(pieces) + b"end\n"
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    whole = split([stream])
    assert split(stream[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(stream)])) == whole
    assert split(bytes([byte]) for byte in stream) == whole
    unmarked = b"".join(event for event in whole if isinstance(event, bytes))
    assert unmarked == protocol.MARK.sub(b"", stream)


def test_marks_are_taken_out_of_the_text():
    stream = b"loading" + start_mark([1, 2]) + b"a\0b" + start_mark([3]) + start_mark([4]) + b"50%"
    assert split([stream]) == [b"loading", [1, 2], b"a\0b", [3], [4], b"50%"]


@fuzz
@given(
    st.lists(st.tuples(st.integers(0, 9), st.lists(lookalikes | st.just(start_mark([1])), min_size=1))),
    st.data(),
)
def test_a_record_is_its_jobs_alone_whatever_it_holds(records, data):
    records = [(ticket, b"".join(pieces)) for ticket, pieces in records]
    stream = b"".join(b"-\n" + log_records(*record)[0] for record in records)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    events = split(stream[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(stream)]))
    assert events == [event for record in records for event in (b"-\n", record)]


def test_the_longest_mark_may_come_in_two_reads():
    batch = [10**18 - 1] * protocol.MAX_BATCH
    assert split([start_mark(batch)[:-1], b"\n"]) == [batch]


def test_a_mark_that_never_ends_is_not_held_for_ever():
    assert split([MARK_START, b"1" * 30_000]) == [MARK_START + b"1" * 30_000]


@pytest.fixture
async def ends():
    """The node's link, all that it has passed on, and the runner's socket and pipe."""
    events = []
    with TemporaryDirectory() as folder, zmq.asyncio.Context() as context, context.socket(zmq.DEALER) as peer:
        link = Link(Path(folder), splitter_into(events), events.append)
        peer.linger = 0
        peer.connect(f"ipc://{folder}/socket")
        with Path(folder, "log").open("wb", buffering=0) as pipe:
            yield link, events, peer, pipe
        link.close()


async def test_what_was_printed_comes_before_the_message_that_follows_it(ends):
    _, events, peer, pipe = ends
    pipe.write(start_mark([1]) + b"working")
    await peer.send(protocol.encode(Recalled([2])))
    await eventually(lambda: len(events) == 3)
    assert events == [[1], b"working", Recalled([2])]


async def test_a_burst_in_both_directions_arrives_whole_and_in_order(ends):
    link, events, peer, _ = ends
    for ticket in range(1500):
        await peer.send(protocol.encode(Recalled([ticket])))
    await eventually(lambda: events)
    for ticket in range(1500):
        link.send(Cancel(ticket))
    assert [protocol.decode(await peer.recv()).ticket for _ in range(1500)] == list(range(1500))
    await eventually(lambda: len(events) == 1500)
    assert events == [Recalled([ticket]) for ticket in range(1500)]


async def test_nonsense_is_reported_and_an_unknown_type_is_not(ends):
    _, events, peer, _ = ends
    for frame in (b"baa", b'{"type": "shear"}\n', b'{"type": "recalled", "tickets": []}\n'):
        await peer.send(frame)
    await eventually(lambda: len(events) == 2)
    assert [type(event) for event in events] == [ProtocolError, Recalled]


async def test_with_no_runner_sending_does_not_block_and_closing_frees_the_pipe():
    events = []
    with TemporaryDirectory() as folder:
        link = Link(Path(folder), splitter_into(events), events.append)
        link.send(Stop())
        link.close()
        link.read()
        with pytest.raises(OSError, match=os.strerror(errno.ENXIO)):
            os.open(Path(folder, "log"), os.O_WRONLY | os.O_NONBLOCK)
    assert events == []


async def test_a_link_that_cannot_be_made_is_the_machines_fault_and_leaks_nothing(tmp_path):
    folder = tmp_path / ("too-long-for-a-socket" * 6)
    folder.mkdir()
    zmq.Context.instance().socket(zmq.DEALER).close()  # The first socket starts the context's threads.
    before = psutil.Process().num_fds()
    with pytest.raises(OSError, match="too-long"):
        Link(folder, OutputSplitter(print, print), print)
    await eventually(lambda: psutil.Process().num_fds() <= before)

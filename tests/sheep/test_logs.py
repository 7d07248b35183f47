import pytest

from shepherd.sheep.logs import JOB_LOG_SIZE, Log


def written(log, data, at_once):
    for start in range(0, len(data), at_once):
        log.write(data[start : start + at_once])
    return log


@pytest.mark.parametrize("at_once", [1, 3, 100])
def test_the_start_and_the_end_are_kept_however_they_are_written(at_once):
    assert written(Log(4, 3), b"abcdefg", at_once).content() == b"abcdefg"
    long = written(Log(4, 3), b"abcdefghijkl", at_once)
    assert long.content() == b"abcd\n[shepherd] 5 bytes were left out here\njkl"


def test_a_jobs_log_stays_within_its_size_with_the_notice_included():
    content = written(Log(), b"first" + bytes(2 * JOB_LOG_SIZE) + b"last", 2**16).content()
    assert JOB_LOG_SIZE - 100 < len(content) <= JOB_LOG_SIZE
    assert (content[:5], content[-4:]) == (b"first", b"last")


def test_the_end_is_text_whatever_was_printed():
    log = written(Log(4, 100), b"abcde\xff", 1)
    assert (log.end(), log.end(3)) == ("abcde\ufffd", "de\ufffd")


def test_a_note_says_who_wrote_it():
    log = Log(0, 100)
    log.note("loading \udcff")
    assert log.content() == b"[shepherd] loading ?\n"


def test_a_reader_carries_on_from_where_it_was():
    log = written(Log(4, 3), b"abcdefghijkl", 1)
    assert log.written == 12
    assert log.content(2) == b"cd\n[shepherd] 5 bytes were left out here\njkl"
    assert log.content(7) == b"\n[shepherd] 2 bytes were left out here\njkl"
    assert [log.content(start) for start in (9, 11, 12)] == [b"jkl", b"l", b""]


@pytest.mark.parametrize("size", [0, 10, JOB_LOG_SIZE - 100, 2 * JOB_LOG_SIZE])
def test_a_stored_log_has_the_positions_that_it_had_while_live(size):
    log = written(Log(), b"first" + bytes(size) + b"last", 2**20)
    restored = Log.restore(log.content())
    assert (restored.written, restored.content(size + 5)) == (size + 9, b"last")

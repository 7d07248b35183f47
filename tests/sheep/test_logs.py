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


def read(log, start, size=2):
    pieces = []
    while start < log.written:
        piece, start = log.read(start, size)
        pieces.append(piece)
    return b"".join(pieces)


def test_a_reader_carries_on_from_where_it_was():
    log = written(Log(4, 3), b"abcdefghijkl", 1)
    assert log.written == 12
    assert read(log, 1) == b"bcd\n[shepherd] 5 bytes were left out here\njkl"
    assert read(log, 7) == b"\n[shepherd] 2 bytes were left out here\njkl"
    assert [read(log, start) for start in (9, 11, 12)] == [b"jkl", b"l", b""]


@pytest.mark.parametrize(
    "text", [b"", b"\n", b"a\n\nb", b"a\nb\n\n", b"%s\n" % bytes(2**16 - 1) * 4, b"ab\n" * 10**5], ids=len
)
@pytest.mark.parametrize("head", [1, JOB_LOG_SIZE])
def test_the_last_lines_are_found_wherever_they_start(text, head):
    log, lines = written(Log(head), text, 2**16), text.splitlines(keepends=True)
    for count in (0, 1, 2, 3, 50_000):
        assert read(log, log.start_of_last(count), 2**16) == b"".join(lines[-count:] if count else [])

import json

import pytest

from shepherd.sheep.runners.classic.messages import read_answer, split_traceback


def fault(**fields):
    message = {"message_type": "ErrorMessage", "job_id": "a", **fields}
    return read_answer(json.dumps({"message": message}).encode())[1]


@pytest.mark.parametrize("exception_type", ["OSError", None])
@pytest.mark.parametrize("traceback", ["File a\n  line\n", "one line", None])
def test_an_error_comes_back_as_it_was_sent(exception_type, traceback):
    found = fault(message="no", exception_type=exception_type, exception_traceback=traceback)
    assert (found.message, *split_traceback(found.traceback)) == ("no", exception_type, traceback)


def test_the_fields_of_earlier_releases_are_read():
    assert fault(short_error="no", long_error="why")[1:] == ("no", "why")


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        b"\xff",
        b"[]",
        b'{"message": 1}',
        b'{"message": {"message_type": "X", "job_id": "a"}}',
        b"[" * 99999,
    ],
    ids=range(6),
)
def test_anything_else_is_a_value_error(frame):
    with pytest.raises(ValueError, match=r"\w"):
        read_answer(frame)

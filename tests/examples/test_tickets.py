"""What the tutorial's models do with bad input. `tests/e2e/test_tutorial.py` has the rest."""

import pytest

from shepherd.examples import FOLDER
from shepherd.runner import BadInput, try_model


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("", "must name the columns"),
        ("label,text\nbilling,Hello", "must name the columns"),
        ("team,text\nbilling\ndelivery,Hello,there", "two teams or more"),
        ("team,text\nbilling," + "a" * 200_000, "is not CSV"),
        (b"\xff\xfe", "is not utf-8 text"),
    ],
    ids=["empty", "other columns", "too few", "huge field", "not text"],
)
def test_a_file_that_is_no_table_of_tickets_is_bad_input(table, complaint):
    with pytest.raises(BadInput, match=complaint):
        try_model(FOLDER / "tickets-tidy/1", {"input": table})

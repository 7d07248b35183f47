import pytest

from shepherd.config.units import format_size, parse_count, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("1.5", 1.5),
        ("1e3", 1000),
        ("250ms", 0.25),
        ("10 min", 600),
        ("1h30m", 5400),
        ("7d", 604800),
    ],
)
def test_durations_take_units_or_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("010", 10),
        ("64KiB", 65536),
        ("1.5 GiB", 3 * 2**29),
        ("2GB", 2 * 10**9),
        ("2g", 2**31),
        ("1Mi", 2**20),
    ],
)
def test_sizes_take_units_or_bytes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(("text", "count"), [("010", 10), ("1_000_000", 10**6), ("1e6", 10**6)])
def test_counts_are_decimal(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("parse", [parse_count, parse_size, parse_duration])
@pytest.mark.parametrize("text", ["nan", ".inf", "inf", "-1", "1e99", "1e999", "1,5", "1:30", "true", "1h30"])
def test_what_is_not_a_finite_amount_is_refused(parse, text):
    with pytest.raises(ValueError, match=r"^expected"):
        parse(text)


@pytest.mark.parametrize("parse", [parse_count, parse_size])
def test_a_fraction_is_not_rounded_away(parse):
    with pytest.raises(ValueError, match="whole number"):
        parse("1.5")


def test_sizes_are_shown_in_the_largest_unit():
    assert [format_size(size) for size in (0, 10 * 2**10, 3 * 2**29)] == ["0B", "10KiB", "1.5GiB"]

from shepherd.sheep.live import KEPT_SIZE, Emissions


def test_the_latest_emitted_values_are_kept_and_keep_their_numbers():
    emitted, lines = Emissions(), [b"%d" % number + bytes(KEPT_SIZE // 4 - 1) for number in range(6)]
    for line in lines:
        emitted.add(line)
    assert (emitted.start, emitted.end) == (2, 6)
    assert [emitted.since(start) for start in (0, 5, 6, 99)] == [lines[2:], lines[5:], [], []]

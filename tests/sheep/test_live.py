from shepherd.sheep.live import EMITTED_SIZE, Emissions


def test_the_latest_emitted_values_are_kept_and_keep_their_numbers():
    emitted, lines = Emissions(), [b"%d" % number + bytes(EMITTED_SIZE // 4 - 1) for number in range(6)]
    for line in lines:
        emitted.add(line)
    for kept in (emitted, Emissions.restore(emitted.content())):
        assert kept.count == 6
        assert [kept.since(start) for start in (0, 5, 6, 99)] == [lines[2:], lines[5:], [], []]

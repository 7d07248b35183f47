from contextlib import ExitStack

from shepherd.sheep.launchers.ports import claim_port


def test_claimed_ports_differ_and_are_none_that_linux_gives_out():
    with ExitStack() as claims:
        ports = {claims.enter_context(claim_port()).getsockname()[1] for _ in range(300)}
    assert (len(ports), max(ports) < 32_768) == (300, True)

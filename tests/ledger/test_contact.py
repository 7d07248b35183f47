import pytest

from shepherd.ledger.cluster import Contact

LEASE = 10


def judged(contact, times):
    return [now for now in times if contact.renew(now)]


def test_others_are_judged_only_after_a_whole_lease_in_touch():
    assert judged(Contact(LEASE), range(0, 16, 2)) == [12, 14]


def test_a_slow_renewal_is_no_outage():
    assert judged(Contact(LEASE), [0, 4, 8, 12]) == [12]


@pytest.mark.parametrize("stall", [6, 9, 11, 100])
def test_a_stall_that_may_have_cost_others_their_lease_gives_them_a_new_one(stall):
    contact = Contact(LEASE)
    assert judged(contact, range(-20, 1, 2))[-1] == 0
    assert judged(contact, range(stall, stall + 14, 2)) == [stall + 12]


def test_so_does_a_renewal_that_failed():
    contact = Contact(LEASE)
    assert judged(contact, range(-20, 1, 2))[-1] == 0
    contact.lose()
    assert judged(contact, range(2, 16, 2)) == [14]

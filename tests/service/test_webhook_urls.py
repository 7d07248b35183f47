import pytest

from shepherd.errors import Malformed
from shepherd.service.webhooks import check_webhook

ALLOW = ["https://hooks.example/team", "http://other.example:8080/"]


@pytest.mark.parametrize(
    ("written", "requested"),
    [
        ("https://hooks.example/team", "https://hooks.example/team"),
        (
            "https://HOOKS.example:443/team/a b?next=%2Fhome#top",
            "https://hooks.example/team/a%20b?next=/home",
        ),
        ("http://other.example:8080", "http://other.example:8080"),
    ],
)
def test_a_url_under_an_allowed_one_is_taken(written, requested):
    assert check_webhook(written, ALLOW) == requested


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.example/teams",
        "https://hooks.example/",
        "http://hooks.example/team",
        "https://hooks.example:444/team",
        "https://hooks.example.net.example/team",
        "https://hooks.example@else.example/team",
        "https://user:password@hooks.example/team",
        "https://hooks.example/team/../admin",
        "https://hooks.example/team/%2e%2e/admin",
        "https://hooks.example/team/..%2fadmin",
        "https://hooks.example/team/%252e%252e/admin",
        "https://hooks.example/team/..;/admin",
        "https://hooks.example/team/..\\admin",
        "https://hooks.example/team/a\r\nb",
        "https://hooks.example/team/" + "a" * 2048,
        "https://[",
        "/team",
    ],
    ids=lambda url: url[:50],
)
def test_any_other_is_refused(url):
    with pytest.raises(Malformed, match=r"webhooks\.allow"):
        check_webhook(url, ALLOW)

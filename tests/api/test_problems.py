import json
from pathlib import Path

from aiohttp.test_utils import make_mocked_request

from shepherd.api.problems import explain
from shepherd.config.settings import RegistrySettings, S3Settings, Settings
from shepherd.errors import Unavailable


def test_an_outage_that_quotes_a_credential_is_shown_without_it():
    settings = Settings(
        "barn",
        Path("/data"),
        (),
        database="postgresql://me:p%40ss@db/jobs?sslpassword=phrase",
        s3=S3Settings("http://s3", "AKIA1", "s3/key+"),
        registry=RegistrySettings("http://images", "me", "pull"),
    )
    outage = Unavailable("db refused me:p%40ss@db, p@ss, phrase, AKIA1, s3/key+ and 'pull' while pulling.")
    reply = explain(make_mocked_request("GET", "/readyz"), outage, settings).reply()
    detail = json.loads(reply.body)["detail"].replace("[secret]", "*")
    assert (reply.status, detail) == (503, "db refused me:*@db, *, *, *, * and '*' while pulling.")

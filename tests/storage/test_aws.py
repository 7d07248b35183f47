"""`storage.credentials: aws`, with MinIO's own session tokens, from a loopback stand-in for Amazon."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from minio.credentials import AssumeRoleProvider

from shepherd.errors import Unavailable
from shepherd.storage import open_store

ROLES = "/latest/meta-data/iam/security-credentials/"
IDENTITY = "the-pods-own-token"


@pytest.fixture(scope="module")
def session(minio):
    role = AssumeRoleProvider(
        sts_endpoint=minio.url, access_key=minio.access_key, secret_key=minio.secret_key
    )
    return role.retrieve()


@pytest.fixture(autouse=True)
async def amazon(session, monkeypatch, tmp_path):
    """Every source of keys points here, so that no test can reach a real metadata address."""
    state = SimpleNamespace(life=timedelta(hours=1), grants=[], down=False)

    async def handle(request):
        keys = {
            "AccessKeyId": session.access_key,
            "SecretAccessKey": session.secret_key,
            "Expiration": f"{datetime.now(UTC) + state.life:%FT%TZ}",
        }
        if state.down:
            return web.Response(status=403)
        if request.method == "PUT" and request.path == "/latest/api/token":
            return web.Response(text="for-metadata")
        if request.query.get("WebIdentityToken") == IDENTITY and request.query.get("RoleArn"):
            state.grants.append("web identity")
            fields = "".join(
                f"<{k}>{v}</{k}>" for k, v in {**keys, "SessionToken": session.session_token}.items()
            )
            name = "AssumeRoleWithWebIdentityResult"
            return web.Response(text=f"<R><{name}><Credentials>{fields}</Credentials></{name}></R>")
        if request.path == "/container" and request.headers.get("Authorization") == IDENTITY:
            state.grants.append("container")
        elif request.headers.get("X-aws-ec2-metadata-token") != "for-metadata":
            return web.Response(status=401)
        elif request.path == ROLES:
            return web.Response(text="flock")
        else:
            state.grants.append("instance")
        return web.json_response({**keys, "Token": session.session_token})

    async with RawTestServer(handle) as server:
        state.url = f"http://127.0.0.1:{server.port}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"{state.url}/")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", state.url)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        (tmp_path / "token").write_text(IDENTITY)
        yield state


@pytest.fixture
async def store(s3, tmp_path):
    async with open_store(
        replace(s3, access_key=None, secret_key=None, credentials="aws"), tmp_path, "l"
    ) as store:
        yield store


@pytest.fixture
def use(amazon, session, monkeypatch, tmp_path):
    token = tmp_path / "token"
    sources = {
        "variables": {
            "AWS_ACCESS_KEY_ID": session.access_key,
            "AWS_SECRET_ACCESS_KEY": session.secret_key,
            "AWS_SESSION_TOKEN": session.session_token,
        },
        "web identity": {"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": "arn:aws:iam::1:role/flock"},
        "container": {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{amazon.url}/container",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token,
        },
        "instance": {},
    }
    return lambda source: [monkeypatch.setenv(name, str(value)) for name, value in sources[source].items()]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("shepherd.storage.aws.LOOK_EVERY", 0)
    monkeypatch.setattr("shepherd.storage.aws.PAUSE_AFTER_FAILURE", 0)


@pytest.mark.parametrize("source", ["variables", "web identity", "container", "instance"])
async def test_each_source_gives_keys_that_are_kept_while_they_last(store, amazon, use, impatient, source):
    use(source)
    await store.put("job/0", b"baa")
    assert await store.get("job/0") == b"baa"
    assert amazon.grants == ([] if source == "variables" else [source])


async def test_keys_are_renewed_early_and_outlast_a_failed_renewal(store, amazon, impatient):
    amazon.life = timedelta(minutes=3)
    await store.put("job/0", b"baa")
    before = len(amazon.grants)
    await store.get("job/0")
    assert len(amazon.grants) > before
    amazon.down = True
    assert await store.get("job/0") == b"baa"


async def test_replaced_file_is_read_again(store, session, impatient, tmp_path):
    def write(access, secret, token=""):
        keys = f"aws_access_key_id = {access}\naws_secret_access_key = {secret}\naws_session_token = {token}"
        (tmp_path / "credentials").write_text(f"[default]\n{keys}\n")

    write("yesterdays", "yesterdays")
    with pytest.raises(Unavailable, match="InvalidAccessKeyId"):
        await store.check()
    write(session.access_key, session.secret_key, session.session_token)
    await store.check()


async def test_refused_web_identity_is_named_not_shown_and_not_replaced(store, amazon, use, tmp_path):
    use("web identity")
    (tmp_path / "token").write_text("a-strangers-token")
    with pytest.raises(Unavailable, match=r"finds no keys.*web identity.*401") as caught:
        await store.check()
    assert "a-strangers-token" not in str(caught.value)
    assert not amazon.grants


async def test_nothing_is_asked_without_the_setting(s3, amazon, use, tmp_path):
    use("variables")
    async with open_store(replace(s3, access_key=None, secret_key=None), tmp_path, "ledger") as store:
        with pytest.raises(Unavailable, match="access is denied"):
            await store.check()
    assert not amazon.grants

import os

import pytest
from yarl import URL

from shepherd.config.proxies import proxy_for
from shepherd.config.settings import RegistrySettings, S3Settings
from shepherd.errors import Unavailable
from shepherd.images import Engine, open_images
from shepherd.storage import open_store


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "secure.test:3128")
    monkeypatch.setenv("http_proxy", "http://plain.test:8080/")
    monkeypatch.setenv("NO_PROXY", "minio, .corp.test,10.0.0.0/8,one.test:9000")


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("https://registry.test", "http://secure.test:3128"),
        ("http://registry.test", "http://plain.test:8080"),
        ("http://one.test:9001", "http://plain.test:8080"),
        ("https://notcorp.test", "http://secure.test:3128"),
        ("http://one.test:9000", None),
        ("http://minio:9000", None),
        ("https://s3.corp.test", None),
        ("https://10.1.2.3", None),
        ("https://localhost:5000", None),
        ("http://127.0.0.2", None),
        ("http://[::1]:9000", None),
    ],
)
def test_proxy_follows_the_scheme_and_spares_loopback_and_the_exceptions(url, proxy):
    found = proxy_for(URL(url))
    assert (found and str(found.url)) == proxy


@pytest.mark.parametrize("written", ["socks5://ewe:hush@proxy.test", "http://ewe:hush@proxy.test:port"])
def test_unusable_proxy_is_named_without_its_password(monkeypatch, written):
    monkeypatch.setenv("HTTPS_PROXY", written)
    with pytest.raises(ValueError, match="HTTPS_PROXY") as caught:
        proxy_for(URL("https://registry.test"))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_inner_service_that_the_proxy_refuses_says_how_to_go_round(
    proxy, monkeypatch, tmp_path, scheme
):
    for name, value in proxy.variables().items():
        monkeypatch.setenv(name, value)
    url = f"{scheme}://inner.test:9000"
    async with (
        open_store(S3Settings(url, "key", "secret"), tmp_path, "ledger") as store,
        open_images(Engine(), RegistrySettings(url)) as images,
    ):
        for check in (store.check, images.check):
            advice = f":{proxy.server_address[1]}, from {scheme.upper()}_PROXY; .* inner.test to NO_PROXY"
            with pytest.raises(Unavailable, match=advice) as caught:
                await check()
            assert "of-the-proxy" not in str(caught.value)

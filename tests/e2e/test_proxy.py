"""A node whose only way out is a proxy."""

import ssl
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.fixtures.node import storage_section
from tests.fixtures.proxy import PASSWORD, outside
from tests.fixtures.support import until


class _Agreeable(BaseHTTPRequestHandler):
    """Passes for an empty registry, and for a receiver of webhooks."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.headers["Host"].partition(":")[0]))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def servers(certificates):
    plain, secure = both = [ThreadingHTTPServer(("127.0.0.1", 0), _Agreeable) for _ in range(2)]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "public.crt", certificates / "private.key")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for server, scheme in ((plain, "http"), (secure, "https")):
        server.seen, server.url = [], f"{scheme}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield both
    for server in both:
        server.shutdown()
        server.server_close()


def test_registry_storage_and_webhooks_go_through_the_proxy_and_loopback_does_not(
    serve, proxy, servers, https_minio, certificates
):
    plain, secure = servers
    hooks = [outside(plain.url, "plain"), outside(secure.url, "hooks"), plain.url]
    trust = {"SSL_CERT_FILE": str(certificates / "public.crt")}
    node = serve(
        environment=proxy.variables() | trust,
        storage=storage_section(replace(https_minio.settings(), url=outside(https_minio.url, "s3"))),
        registry={"url": outside(secure.url, "registry")},
        webhooks={"allow": hooks, "secret": "whsec_Y291bnRpbmctc2hlZXAtYXQtbmlnaHQ="},
    )
    for hook in hooks:
        assert node.run(data=b"baa", webhook=hook)["state"] == "done"
    until(lambda: len(plain.seen) == 2 and ("POST", "hooks.outside.test") in secure.seen)

    def check(variables):
        command = [sys.executable, "-m", "shepherd", "check", "-c", node.folder / "config.yaml"]
        done = subprocess.run(command, env=variables | trust, capture_output=True, text=True)
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    assert check(proxy.variables())[0] == 0
    assert proxy.hosts == {f"{name}.outside.test" for name in ("plain", "hooks", "s3", "registry")}

    code, said = check(proxy.variables(proxy.url.replace("ewe", "wolf")))
    assert (code, said.count("the proxy failed")) == (1, 2), said
    assert PASSWORD.partition("@")[2] not in said

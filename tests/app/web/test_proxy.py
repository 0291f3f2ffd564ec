"""The site behind a TLS proxy. Visitors and the proxy each have a loopback address of their own."""

import http.client
import ssl
import subprocess
import threading
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx2
import pytest

from app.core.settings import Settings, load_settings
from app.features.accounts.passwords import MAX_ATTEMPTS_PER_CLIENT
from reference.errors import SetupError

PROXY, VISITOR, OTHER_VISITOR = "127.0.0.2", "127.0.0.3", "127.0.0.4"


class ReverseProxyHandler(BaseHTTPRequestHandler):
    """Does what the nginx block in docs/deployment.md does."""

    def forward_request(self):
        chain = [*self.headers.get_all("X-Forwarded-For", []), self.client_address[0]]
        headers = {name.lower(): value for name, value in self.headers.items()}
        headers |= {"x-forwarded-for": ", ".join(chain), "x-forwarded-proto": "https"}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        with closing(http.client.HTTPConnection(self.server.site, source_address=(PROXY, 0))) as site:
            site.request(self.command, self.path, body, headers)
            response = site.getresponse()
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_POST = forward_request


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "site.pem"
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    names = "-subj /CN=site -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl req -x509 {key} {names} -out {path.name}"
    subprocess.run(command.split(), cwd=path.parent, check=True, capture_output=True)
    return path


@pytest.fixture
def site(site):
    return replace(site, settings=Settings(url=None, trusted_proxies=PROXY))


@pytest.fixture
def proxy(address, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with ThreadingHTTPServer(("127.0.0.1", 0), ReverseProxyHandler) as server:
        server.site = urlsplit(address).netloc
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def create_client(certificate):
    def create_client(url, source_ip):
        ssl_context = ssl.create_default_context(cafile=certificate)
        transport = httpx2.HTTPTransport(verify=ssl_context, local_address=source_ip)
        return httpx2.Client(base_url=url, transport=transport, headers={"Origin": url}, trust_env=False)

    return create_client


def post_wrong_passwords(client, student, count):
    """Post `count` wrong passwords, each with a different X-Forwarded-For, and return the statuses."""
    form = {"identifier": student.user.email, "password": "not the password"}
    return [
        client.post("/sign-in", data=form, headers={"X-Forwarded-For": f"192.0.2.{index}"}).status_code
        for index in range(count)
    ]


def test_cookies_and_redirects_use_https(proxy, create_client, student):
    with create_client(proxy, VISITOR) as client:
        signed_in = client.post(student.link)
        assert signed_in.status_code == 303
        assert "; Secure" in signed_in.headers["set-cookie"]
        assert student.user.email in client.get("/account").text
        assert client.get("/account/").headers["location"] == f"{proxy}/account"


def test_each_visitor_has_their_own_attempt_limit_and_cannot_impersonate_another(
    proxy, create_client, student
):
    with create_client(proxy, VISITOR) as first, create_client(proxy, OTHER_VISITOR) as second:
        assert post_wrong_passwords(first, student, MAX_ATTEMPTS_PER_CLIENT + 1) == [
            401
        ] * MAX_ATTEMPTS_PER_CLIENT + [429]
        assert post_wrong_passwords(second, student, 1) == [401]


def test_forwarded_headers_from_anyone_else_are_ignored(address, create_client, student, caplog):
    with create_client(address, "127.0.0.1") as client:
        assert post_wrong_passwords(client, student, MAX_ATTEMPTS_PER_CLIENT + 1)[-1] == 429
        signed_in = client.post(student.link, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" not in signed_in.headers["set-cookie"]
    assert caplog.text.count("Ignoring X-Forwarded-For from 127.0.0.1") == 1


@pytest.mark.parametrize("value", ["*", "0.0.0.0/0", "10.0.0.1, ::/0", "proxy"])
def test_only_particular_addresses_can_be_trusted(monkeypatch, value):
    monkeypatch.setenv("KERNELRANK_TRUSTED_PROXIES", value)
    with pytest.raises(SetupError, match="KERNELRANK_TRUSTED_PROXIES"):
        load_settings()

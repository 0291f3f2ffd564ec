"""Broker settings that override the defaults of Celery and kombu."""

import subprocess

import pytest

from app.core.broker import create_celery, get_broker_error, notify_workers
from tests.support.servers import Redis, find_free_port


@pytest.mark.parametrize("name", ["BROKER_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "CONFIG_MODULE"])
def test_another_programs_celery_settings_are_ignored(monkeypatch, name):
    monkeypatch.setenv(f"CELERY_{name}", "absent://")
    celery = create_celery("memory://localhost")
    celery.control.purge()
    notify_workers(celery)
    assert celery.control.purge() == 1


def test_over_tls_the_broker_must_have_a_trusted_certificate():
    server = Redis()
    port = next(port for port in iter(find_free_port, None) if port != server.port)
    openssl_arguments = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=broker"
    subprocess.run(
        ["openssl", *openssl_arguments.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=server.directory,
        check=True,
        capture_output=True,
    )
    for name in ("key", "certificate"):
        (server.directory / name).chmod(0o644)
    server.command += ["--tls-port", str(port), "--tls-auth-clients", "no"]
    server.command += ["--tls-key-file", "key", "--tls-cert-file", "certificate"]
    url = f"rediss://:{server.password}@127.0.0.1:{port}/0"
    with server:
        assert "certificate verify failed" in get_broker_error(create_celery(url))
        assert get_broker_error(create_celery(f"{url}?ssl_ca_certs={server.directory}/certificate")) is None

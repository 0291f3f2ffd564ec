"""Clients that send a request slowly, partly or without credentials, on real sockets."""

import http.client
import json
import os
import re
import resource
import select
import socket
import time
from contextlib import ExitStack

import httpx2
import pytest

from app.models.submissions import Submission
from reference.uploads.entries import MB
from tests.support.course import API, FILES, PAGE, build_upload, sqlite_only
from tests.support.installation import wait_until as wait_until

pytestmark = sqlite_only

UPLOAD_PATH = f"{API}/submissions"
MULTIPART = "multipart/form-data; boundary=x"
SOCKET_TIMEOUT_S = 20


@pytest.fixture
def open_socket(address):
    with ExitStack() as sockets:
        endpoint = ("127.0.0.1", int(address.rpartition(":")[2]))
        yield lambda: sockets.enter_context(socket.create_connection(endpoint, SOCKET_TIMEOUT_S))


def send_headers(connection, path, length, token=None, method="POST"):
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Type: {MULTIPART}"]
    lines += ["Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"]
    lines += [f"Authorization: Bearer {token}"] if token else []
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection


def read_response(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read().decode()


def encode_upload(files):
    return httpx2.Request("POST", "/", files=build_upload(files), headers={"Content-Type": MULTIPART}).read()


def send_bytes_until_readable(connection):
    """Send one byte every 50 ms, and fail unless the server responds or closes the connection."""
    for _ in range(SOCKET_TIMEOUT_S * 20):
        if select.select([connection], [], [], 0.05)[0]:
            return
        connection.sendall(b"a")
    pytest.fail("The server kept the connection open.")


def is_closed_by_server(connection):
    try:
        send_bytes_until_readable(connection)
        return connection.recv(1) == b""
    except ConnectionError:
        return True


def test_every_route_authenticates_before_it_reads_a_body(course, open_socket):
    operations = [
        (method.upper(), re.sub(r"{\w+}", "1", path))
        for path, methods in course.app.openapi()["paths"].items()
        for method in methods
        if method != "get"
    ]
    operations += [("POST", path) for path in (f"{PAGE}/submissions", "/people/roster", "/account/alias")]
    assert len(operations) > 30
    for method, path in operations:
        for length in (100, 4_000_000, None):
            status, _ = read_response(send_headers(open_socket(), path, length, method=method))
            assert status == 401, (method, path, length)


@pytest.mark.parametrize(("method", "path"), [("POST", "/sign-in"), ("POST", "/sign-in/a"), ("GET", "/")])
def test_anonymous_routes_accept_only_a_small_body(open_socket, method, path):
    status, text = read_response(send_headers(open_socket(), path, 16 * 1024 + 1, method=method))
    assert (status, "16 KB" in text) == (413, True)
    connection = send_headers(open_socket(), path, None, method=method)
    connection.sendall(b"4001\r\n" + bytes(0x4001))
    assert read_response(connection)[0] == 413


@pytest.mark.parametrize("is_trickling", [False, True])
def test_a_stalled_body_times_out(course, student, open_socket, monkeypatch, is_trickling):
    monkeypatch.setattr("app.web.spool.BODY_TIMEOUT_S", 0.5)
    body = encode_upload(FILES | {"large.o": bytes(MB)})
    connection = send_headers(open_socket(), UPLOAD_PATH, len(body), student.token)
    connection.sendall(body[:-10_000])
    if is_trickling:
        send_bytes_until_readable(connection)
    status, text = read_response(connection)
    assert (status, json.loads(text)["error"]["code"], course.count_rows(Submission)) == (408, "timeout", 0)


def test_a_slow_upload_may_take_longer_than_every_timeout(course, student, open_socket, monkeypatch):
    monkeypatch.setattr("app.web.spool.BODY_TIMEOUT_S", 2)
    monkeypatch.setattr("app.web.protocol.HEADER_TIMEOUT_S", 2)
    body = encode_upload(FILES | {"notes.txt": bytes(4000)})
    connection = send_headers(open_socket(), UPLOAD_PATH, len(body), student.token)
    for offset in range(0, len(body), 100):
        connection.sendall(body[offset : offset + 100])
        time.sleep(0.1)
    assert (read_response(connection)[0], course.count_rows(Submission)) == (202, 1)


@pytest.mark.parametrize("previous_request_count", [0, 1])
def test_incomplete_headers_time_out(open_socket, monkeypatch, previous_request_count):
    monkeypatch.setattr("app.web.protocol.HEADER_TIMEOUT_S", 0.3)
    connection = open_socket()
    for _ in range(previous_request_count):
        assert read_response(send_headers(connection, "/healthz", 0, method="GET"))[0] == 200
    connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: ")
    assert is_closed_by_server(connection)


def test_the_rest_of_a_refused_body_times_out(open_socket, monkeypatch):
    monkeypatch.setattr("app.web.protocol.HEADER_TIMEOUT_S", 0.3)
    connection = send_headers(open_socket(), UPLOAD_PATH, MB)
    assert read_response(connection)[0] == 401
    assert is_closed_by_server(connection)


def test_a_connection_without_a_request_times_out(site, request, monkeypatch):
    monkeypatch.setattr("app.server.KEEP_ALIVE_S", 0.3)
    assert request.getfixturevalue("open_socket")().recv(1) == b""


def test_a_keep_alive_connection_outlasts_the_header_timeout(student, open_socket, monkeypatch):
    monkeypatch.setattr("app.web.protocol.HEADER_TIMEOUT_S", 1)
    connection, body = open_socket(), encode_upload(FILES | {"large.o": bytes(MB)})
    for token, expected_status in (None, 401), (student.token, 202), (student.token, 202):
        send_headers(connection, UPLOAD_PATH, len(body), token).sendall(body)
        assert read_response(connection)[0] == expected_status
        time.sleep(1.2)


def test_oversized_headers_are_refused(open_socket):
    connection = open_socket()
    connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: ".ljust(128 * 1024 + 1, b"a"))
    assert read_response(connection)[0] == 431


def list_temporary_file_sizes():
    """Of the files that this process has open and that have no name."""
    directory = os.scandir("/proc/self/fd")
    sizes = []
    with directory:
        for entry in directory:
            try:
                if (status := entry.stat()).st_nlink == 0:
                    sizes.append(status.st_size)
            except FileNotFoundError:
                continue
    return sizes


def test_one_user_has_a_limit_on_spooled_bytes(course, student, open_socket, monkeypatch):
    monkeypatch.setattr("app.web.guards.MAX_PENDING_MB_PER_USER", 5)
    body = encode_upload(FILES | {f"{index}.o": bytes(MB - 1) for index in range(3)})

    def send_upload(person, missing_byte_count=0):
        connection = send_headers(open_socket(), UPLOAD_PATH, len(body), person.token)
        connection.sendall(body[: len(body) - missing_byte_count])
        return connection

    stalled = send_upload(student, missing_byte_count=1)
    wait_until(lambda: max(list_temporary_file_sizes(), default=0) > 2.5 * MB)
    assert read_response(send_upload(student))[0] == 429
    assert read_response(send_upload(course.add_user()))[0] == 202
    stalled.close()
    wait_until(lambda: max(list_temporary_file_sizes(), default=0) < MB)
    assert read_response(send_upload(student))[0] == 202


def test_a_full_spool_is_reported_as_a_full_disk(course, student):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MB, limits[1]))
    try:
        response = student.api.post(UPLOAD_PATH, files=build_upload(FILES | {"large.o": bytes(3 * MB)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (response.status_code, "disk is full" in response.text, course.count_rows(Submission)) == (
        503,
        True,
        0,
    )

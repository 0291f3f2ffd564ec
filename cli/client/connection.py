"""HTTP requests to the API of one server."""

from __future__ import annotations

import json
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

Json = dict[str, Any]

TIMEOUT_S = 60


class ClientError(Exception):
    """The command cannot continue. The message names the cause and the fix."""

    def __init__(self, message: str, code: str = "usage") -> None:
        super().__init__(message)
        self.code = code


class ServerUnavailableError(ClientError):
    """A network error or a 5xx response, which a retry may resolve."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "unavailable")


class _RejectRedirectHandler(HTTPRedirectHandler):
    """Do not follow redirects, because urllib would forward the token to the target host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def normalize_server_url(url: str) -> str:
    """Return the site's base URL. `url` is a host name, or the URL of any page of the site."""
    url = url.strip()
    invalid_url_error = ClientError("That is not a valid site URL. Use one like https://grader.example.edu.")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise invalid_url_error from None
    if not is_valid or "@" in parts.netloc or " " in url or not url.isascii():
        raise invalid_url_error
    return f"{parts.scheme}://{parts.netloc.lower()}"


def build_assignment_path(slug: str) -> str:
    return f"/assignments/{quote(slug, safe='')}"


class Connection:
    def __init__(self, server: str, token: str | None = None) -> None:
        if token is not None and not (token.isascii() and token.isprintable() and token.split() == [token]):
            raise ClientError(f"That is not an API token. Create one at {server}/account.")
        self.server = server
        self._headers = {"User-Agent": "kernelrank"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._opener = build_opener(_RejectRedirectHandler)

    def get_json(self, path: str) -> Json:
        with self._open_request(path) as response:
            return self._parse_json(response.read())

    def upload_files(self, path: str, files: list[tuple[str, bytes]], fields: dict[str, str]) -> Json:
        boundary = secrets.token_hex(16)
        parts = [(f'name="{name}"', value.encode()) for name, value in fields.items()]
        parts += [(f'name="files"; filename="{name}"', content) for name, content in files]
        body = b"".join(
            f"--{boundary}\r\nContent-Disposition: form-data; {disposition}\r\n\r\n".encode()
            + content
            + b"\r\n"
            for disposition, content in parts
        )
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        with self._open_request(path, body + f"--{boundary}--\r\n".encode(), headers) as response:
            return self._parse_json(response.read())

    def stream_events(self, path: str) -> Iterator[Json]:
        """Yield the JSON data of each server-sent event. A truncated event is dropped."""
        with self._open_request(path, headers={"Accept": "text/event-stream"}) as response:
            data: list[bytes] = []
            for line in response:
                if line.startswith(b"data:"):
                    data.append(line.removeprefix(b"data:"))
                elif data and not line.strip():
                    yield self._parse_json(b"".join(data))
                    data = []

    @contextmanager
    def _open_request(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Iterator[HTTPResponse]:
        request = Request(f"{self.server}/api/v1{path}", body, self._headers | (headers or {}))
        try:
            with self._opener.open(request, timeout=TIMEOUT_S) as response:
                yield response
        except HTTPError as error:
            with error:
                raise self._convert_http_error(error) from None
        except (OSError, HTTPException, UnicodeError) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise ClientError(
                    f"The certificate of {self.server} is not trusted: {reason.verify_message}. "
                    "SSL_CERT_FILE can name a file of certificates to trust.",
                    "untrusted",
                ) from None
            raise ServerUnavailableError(f"Cannot reach {self.server}: {reason}.") from None

    def _convert_http_error(self, error: HTTPError) -> ClientError:
        if error.code < 400:
            return ClientError(
                f"{self.server} redirects to {error.headers.get('Location')}, and nothing was sent there. "
                "If the site has moved, log in to its new URL.",
                "redirected",
            )
        try:
            details = json.load(error)["error"]
            message, code = str(details["message"]), str(details["code"])
        except (OSError, HTTPException, ValueError, LookupError, TypeError):
            message, code = f"{self.server} responded with {error.code} {error.reason}.", "unexpected"
        if error.code == 401:
            message += f" Create a token at {self.server}/account, and log in with it."
        return ServerUnavailableError(message) if error.code >= 500 else ClientError(message, code)

    def _parse_json(self, text: bytes) -> Json:
        try:
            payload = json.loads(text)
        except ValueError:
            payload = None
        if not isinstance(payload, dict):
            raise ClientError(
                f"{self.server} did not return a JSON object. Is it a kernelrank site?", "unexpected"
            )
        return payload

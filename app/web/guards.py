"""Middleware for every request: it authenticates and limits the body, and adds security headers."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.core.database import TRANSIENT_DATABASE_ERRORS, get_current_time
from app.core.errors import RequestError, ThrottledError, UnauthenticatedError
from app.models.accounts import User
from app.models.autograders import Autograder
from app.web.access import authenticate_token, get_optional_user
from app.web.error_responses import build_error_response, handle_exception
from app.web.full_disk import translate_disk_full_error
from app.web.spool import SpooledBody
from reference.spec import Spec
from reference.uploads.entries import MAX_UPLOAD_MB, MB

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
RAW_SECURITY_HEADERS = [(name.lower().encode(), value.encode()) for name, value in SECURITY_HEADERS.items()]
EXTRA_BODY_KB = 2048
UPLOAD_PATHS = re.compile(r"(/api/v1)?/assignments/[^/]+/submissions")
MAX_LARGE_UPLOADS_PER_USER = 2
MAX_PENDING_MB_PER_USER = 256
MAX_PENDING_MB_PER_AUTOGRADER = 2048
SIGN_IN_PATHS = re.compile(r"/sign-in(/[^/]*)?")
ANONYMOUS_BODY_BYTES = 16 * 1024

type SenderKey = tuple[type, int]


def compute_max_body_bytes(specs: Iterable[Spec]) -> int:
    """Return the body limit of an authenticated request that is not a submission upload."""
    return 1024 * (max(len(spec.files.names) * spec.limits.file_kb for spec in specs) + EXTRA_BODY_KB)


async def authenticate_sender(request: Request) -> User | Autograder:
    """Authenticate before the body is read. FastAPI runs dependencies only after it has read the body."""
    site = request.app.state.site
    if request.scope["path"].startswith("/api/"):
        return await run_in_threadpool(authenticate_token, site, await HTTPBearer(auto_error=False)(request))
    if user := await run_in_threadpool(get_optional_user, request, site):
        return user
    raise UnauthenticatedError(
        "Sign in, then send this again. If you cannot, ask the course staff for a link."
    )


def get_body_length(request: Request) -> int | None:
    """Return the declared length in bytes, or None for a chunked body."""
    declared_length = request.headers.get("content-length", "")
    if "transfer-encoding" in request.headers:
        return None
    return int(declared_length) if declared_length.isdecimal() else 0


def is_anonymous_route(request: Request) -> bool:
    """No GET route parses a body, so the small limit of the sign-in forms also applies to those."""
    return request.method in ("GET", "HEAD") or bool(SIGN_IN_PATHS.fullmatch(request.scope["path"]))


class RequestGuardMiddleware:
    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self.app = app
        self.max_body_bytes = max_body_bytes
        self.large_upload_counts: Counter[int] = Counter()
        self.pending_bytes: Counter[SenderKey] = Counter()
        """The body bytes that each sender has in unanswered requests."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [header for header in message["headers"] if header[0] != b"cache-control"]
                cache_control = b"no-cache" if b"etag" in dict(headers) else b"no-store"
                message["headers"] = [*headers, *RAW_SECURITY_HEADERS, (b"cache-control", cache_control)]
            await send(message)

        request = Request(scope, receive)
        if get_body_length(request) == 0:
            return await self.app(scope, receive, send_with_headers)
        async with AsyncExitStack() as cleanup:
            try:
                body = await self.receive_body(request, cleanup)
            except ClientDisconnect:
                response = build_error_response(
                    request, 400, "The connection closed before the end of the body."
                )
            except (RequestError, HTTPException, *TRANSIENT_DATABASE_ERRORS) as error:
                response = await handle_exception(request, error)
            else:
                return await self.app(scope, body.replay, send_with_headers)
        return await response(scope, receive, send_with_headers)

    async def receive_body(self, request: Request, cleanup: AsyncExitStack) -> SpooledBody:
        """Authenticate, apply the limits and spool the body. `cleanup` releases what this reserves."""
        started_at = time.monotonic()
        sender = None if is_anonymous_route(request) else await authenticate_sender(request)
        authentication_time = timedelta(seconds=time.monotonic() - started_at)

        length, max_bytes = get_body_length(request), self.max_body_bytes if sender else ANONYMOUS_BODY_BYTES
        is_upload = request.method == "POST" and UPLOAD_PATHS.fullmatch(request.scope["path"])
        if is_upload and (length is None or length > max_bytes):
            max_bytes = max(MAX_UPLOAD_MB * MB, max_bytes)
            if isinstance(sender, User):  # An autograder uploads for a whole class.
                self.reserve_large_upload(sender, cleanup)
        request.state.max_body_bytes = max_bytes
        if (length or 0) > max_bytes:
            raise HTTPException(413)

        body = SpooledBody(request.receive)
        cleanup.push_async_callback(body.close)
        if sender:
            cleanup.callback(lambda: self.pending_bytes.subtract({get_sender_key(sender): body.size_bytes}))
        with translate_disk_full_error():
            await body.fill(max_bytes, partial(self.reserve_bytes, sender))
        # The body was not read during authentication, and that delay must not make a submission late.
        request.state.received_at = get_current_time() - authentication_time
        return body

    def reserve_large_upload(self, user: User, cleanup: AsyncExitStack) -> None:
        if self.large_upload_counts[user.id] >= MAX_LARGE_UPLOADS_PER_USER:
            raise ThrottledError(
                "Your other large uploads are still arriving. Wait for them, or cancel them."
            )
        self.large_upload_counts[user.id] += 1
        cleanup.callback(self.large_upload_counts.subtract, [user.id])

    def reserve_bytes(self, sender: User | Autograder | None, byte_count: int) -> None:
        if sender is None:
            return
        sender_key, is_user = get_sender_key(sender), isinstance(sender, User)
        limit_mb = MAX_PENDING_MB_PER_USER if is_user else MAX_PENDING_MB_PER_AUTOGRADER
        if self.pending_bytes[sender_key] + byte_count > max(limit_mb * MB, self.max_body_bytes):
            # The Gradescope forwarder retries only after a 5xx status.
            raise HTTPException(
                429 if is_user else 503,
                f"Your unfinished requests exceed {limit_mb:,} MB. Wait for them, or cancel them.",
            )
        self.pending_bytes[sender_key] += byte_count


def get_sender_key(sender: User | Autograder) -> SenderKey:
    return type(sender), sender.id

"""Performing each posted form once, however often the browser sends it.

Every form has a random `idempotency_key`. The first request with a given key, session, path and content
inserts a row and later stores its response there. A duplicate waits for that response and gets a copy, so a
double click also downloads the links or shows the token that the first click made.

Such responses hold secrets. They are encrypted with a key derived from the request's content.
"""

import asyncio
import hashlib
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from io import BufferedIOBase
from typing import cast

from cryptography.fernet import Fernet
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict
from sqlalchemy import delete, update
from sqlalchemy.exc import IntegrityError
from starlette.datastructures import FormData
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.core.context import AppContext
from app.core.database import TRANSIENT_DATABASE_ERRORS, get_current_time
from app.core.errors import ConflictError
from app.models.forms import FormRequest
from app.web.access import SESSION_COOKIE
from app.web.parameters import CurrentContext

LIFETIME = timedelta(minutes=10)
WAIT_TIMEOUT_S = 150
"""Longer than the first request may wait for a background job."""
POLL_INTERVAL_S = 0.05


class StoredResponse(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes = b""

    def to_response(self) -> Response:
        response = Response(self.body, self.status)
        response.raw_headers = list(self.headers)
        return response


class DuplicateFormError(Exception):
    """Ends a duplicate request before its route runs."""

    def __init__(self, response: StoredResponse) -> None:
        self.response = response


@dataclass(frozen=True)
class Claim:
    site: AppContext
    digest: str
    cipher: Fernet

    def acquire(self) -> bool:
        """Return False if another request holds the claim."""
        with suppress(IntegrityError), self.site.open_session() as db:
            db.execute(delete(FormRequest).where(FormRequest.expires_at < get_current_time()))
            db.add(FormRequest(digest=self.digest, expires_at=get_current_time() + LIFETIME))
            db.commit()
            return True
        return False

    def find_request(self) -> FormRequest | None:
        with self.site.open_session() as db:
            return db.get(FormRequest, self.digest)

    def finish(self, response: StoredResponse | None) -> None:
        """Store `response`. After an error, release the claim, so that the form can be sent again."""
        is_own_row = FormRequest.digest == self.digest
        with suppress(*TRANSIENT_DATABASE_ERRORS), self.site.open_session() as db, db.begin():
            if response and response.status < HTTPStatus.BAD_REQUEST:
                encrypted = self.cipher.encrypt(response.model_dump_json().encode())
                db.execute(update(FormRequest).where(is_own_row).values(encrypted_response=encrypted))
            else:
                db.execute(delete(FormRequest).where(is_own_row))


def create_claim(site: AppContext, request: Request, form: FormData) -> Claim:
    content: list[object] = [request.url.path, request.cookies.get(SESSION_COOKIE)]
    for name, value in form.multi_items():
        if isinstance(value, str):
            content.append((name, value))
        else:
            digest = hashlib.file_digest(cast(BufferedIOBase, value.file), "sha256").digest()
            content.append((name, value.filename, digest))
            value.file.seek(0)
    secret = hashlib.sha256(ascii(content).encode()).digest()
    return Claim(site, hashlib.sha256(secret).hexdigest(), Fernet(urlsafe_b64encode(secret)))


async def claim_form(request: Request, site: CurrentContext) -> None:
    """A dependency of every page. Raises `DuplicateFormError` with the first request's response."""
    if request.method != "POST" or "idempotency_key" not in (form := await request.form()):
        return
    claim = await run_in_threadpool(create_claim, site, request, form)
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not await run_in_threadpool(claim.acquire):
        while first := await run_in_threadpool(claim.find_request):
            if first.encrypted_response:
                stored = claim.cipher.decrypt(first.encrypted_response)
                raise DuplicateFormError(StoredResponse.model_validate_json(stored))
            if time.monotonic() > deadline or site.stopping.is_set():
                raise ConflictError(
                    "This form was already sent. Reload the page to see whether it took effect."
                )
            await asyncio.sleep(POLL_INTERVAL_S)
    request.state.form_claim = claim


class IdempotencyMiddleware:
    """Stores the response to a claimed form before the browser gets it, and answers duplicates."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        state, response = scope.setdefault("state", {}), None

        async def store_and_send(message: Message) -> None:
            nonlocal response
            if "form_claim" not in state:
                return await send(message)
            if response is None:
                response = StoredResponse(status=message["status"], headers=message["headers"])
                return None
            response.body += message.get("body", b"")
            if not message.get("more_body"):
                await run_in_threadpool(state.pop("form_claim").finish, response)
                await response.to_response()(scope, receive, send)
            return None

        try:
            await self.app(scope, receive, store_and_send)
        except DuplicateFormError as duplicate:
            await duplicate.response.to_response()(scope, receive, send)
        finally:
            if claim := state.pop("form_claim", None):
                await run_in_threadpool(claim.finish, None)
        return None

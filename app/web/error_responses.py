"""Converts exceptions to responses: one JSON shape for the API, and an error page for browsers."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy.exc import DataError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException

from app.core.database import is_database_busy
from app.core.errors import RequestError
from app.web.rendering import render_page
from app.web.validation_messages import describe_validation_errors
from reference.uploads.entries import MAX_FILES_PER_REQUEST, MAX_UPLOAD_MB, MB, SIZE_LIMIT_HINT

# The API's error code and the page's heading. Clients rely on the codes, so they are not derived from
# HTTPStatus, whose names differ between Python versions.
CODE_AND_HEADING_BY_STATUS = {
    400: ("bad_request", "Bad request"),
    401: ("unauthenticated", "Sign in first"),
    403: ("forbidden", "Not allowed"),
    404: ("not_found", "Not found"),
    405: ("method_not_allowed", "Not allowed"),
    408: ("timeout", "Timed out"),
    409: ("conflict", "Not possible now"),
    413: ("too_large", "Too large"),
    422: ("invalid", "Not accepted"),
    429: ("too_many", "Too many requests"),
    500: ("internal", "Server error"),
    503: ("unavailable", "Unavailable"),
}
RETRY_AFTER_S = 5

log = logging.getLogger(__name__)


class Problem(BaseModel):
    code: str = Field(
        examples=["unauthenticated"],
        json_schema_extra={"enum": [code for code, _ in CODE_AND_HEADING_BY_STATUS.values()]},
    )
    message: str = Field(
        description="The cause, and what to do about it.", examples=["This token is unknown or was revoked."]
    )


class Failure(BaseModel):
    error: Problem


def build_error_response(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    code, heading = CODE_AND_HEADING_BY_STATUS.get(status, CODE_AND_HEADING_BY_STATUS[400])
    if request.url.path.startswith(("/api/", "/healthz", "/metrics")):
        body = Failure(error=Problem(code=code, message=message.encode(errors="replace").decode()))
        response: Response = JSONResponse(body.model_dump(), status)
        if status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
    else:
        response = render_page(request, "failure.html", heading=heading, message=message)
        response.status_code = status
    response.headers.update(headers or {})
    return response


def build_too_large_response(request: Request) -> Response:
    max_bytes = request.state.max_body_bytes
    limit_text = (
        f"{MAX_UPLOAD_MB} MB. {SIZE_LIMIT_HINT}"
        if max_bytes == MAX_UPLOAD_MB * MB
        else f"{max_bytes // 1024:,} KB."
    )
    return build_error_response(request, 413, f"The request is over the limit of {limit_text}")


async def handle_exception(request: Request, error: Exception) -> Response:
    match error:
        case RequestError():
            return build_error_response(request, error.status, str(error))
        case RequestValidationError(body=bytes()):
            return build_error_response(
                request, 422, "Send JSON, with the header 'Content-Type: application/json'."
            )
        case RequestValidationError():
            return build_error_response(request, 422, describe_validation_errors(error.errors()))
        case HTTPException(status_code=303):
            return Response(status_code=error.status_code, headers=error.headers)
        case HTTPException(status_code=413):
            return build_too_large_response(request)
        case HTTPException(status_code=400) if error.detail.startswith("Too many files"):
            return build_error_response(
                request, 413, f"That is over {MAX_FILES_PER_REQUEST:,} files. Send them as one zip."
            )
        case HTTPException(status_code=404):
            return build_error_response(request, 404, "There is nothing at this address.")
        case HTTPException():
            return build_error_response(request, error.status_code, error.detail, error.headers)
        case DataError() | OverflowError():
            log.warning("A value was out of range: %s", error)
            return build_error_response(request, 422, "A number or date in this request is too large.")
        case OperationalError() | PoolTimeout() if is_database_busy(error):
            log.error("The database timed out: %s", error)
            message = (
                "The database is busy or locked by another transaction, so this request timed out. "
                "Try again, and tell the staff if it persists."
            )
            return build_error_response(request, 503, message, {"Retry-After": str(RETRY_AFTER_S)})
        case OperationalError() | PoolTimeout():
            log.error("The database failed: %s", error)
            return build_error_response(
                request, 503, "The database is unreachable or full. Try again, and tell the staff."
            )
    return build_error_response(
        request,
        500,
        "The request failed because of a server error. Try again, and tell the staff if it persists.",
    )


def register_exception_handlers(app: FastAPI) -> None:
    database_errors = (DataError, OverflowError, OperationalError, PoolTimeout)
    for error_type in (RequestError, RequestValidationError, HTTPException, *database_errors, Exception):
        app.add_exception_handler(error_type, handle_exception)

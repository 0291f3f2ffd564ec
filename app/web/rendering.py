"""The Jinja environment with its filters, and helpers that build responses."""

import secrets
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from http import HTTPStatus
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.core.errors import RequestError
from app.core.formatting import format_count, format_milliseconds, format_number, format_percent
from app.core.times import format_time_remaining, format_time_with_zone
from app.features.accounts.credentials import LIFETIMES, MAX_LABEL_LENGTH
from app.features.grades.points import score_submission
from app.features.source.text import mask_if_excessive, reveal_invisible
from app.models.accounts import CredentialKind
from app.models.course import Term
from app.web.access import compute_csrf_token
from app.web.pager import ROWS_PER_PAGE
from reference.ansi import strip_ansi

_time_zone: ContextVar[tzinfo] = ContextVar("time_zone", default=UTC)
"""The course's time zone, set while a template is rendered."""


def format_local_time(timestamp: datetime) -> str:
    return format_time_with_zone(timestamp, _time_zone.get())


templates = Environment(
    loader=PackageLoader("app.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(
    ms=format_milliseconds, number=format_number, percent=format_percent, local_time=format_local_time
)
templates.filters.update(pluralise=format_count)
templates.filters.update(
    time_left=format_time_remaining,
    reveal=reveal_invisible,
    fit_to_reveal=mask_if_excessive,
    strip_ansi=strip_ansi,
)
templates.globals.update(link_days=LIFETIMES[CredentialKind.LINK].days, max_label_length=MAX_LABEL_LENGTH)
templates.globals.update(rows_per_page=ROWS_PER_PAGE, score_submission=score_submission)
templates.globals.update(create_idempotency_key=secrets.token_urlsafe)


def render_template(template_name: str, time_zone: tzinfo, /, **context: object) -> str:
    _time_zone.set(time_zone)
    return templates.get_template(template_name).render(**context)


def render_page(
    request: Request, template_name: str, refusal: RequestError | None = None, /, **context: object
) -> Response:
    """Render a page. `refusal` is the error that rejected the page's form, if any."""
    term: Term | None = getattr(request.state, "term", None)
    page = render_template(
        template_name,
        term.zone if term else UTC,
        term=term,
        path=request.url.path,
        specs=request.app.state.site.specs,
        viewer=getattr(request.state, "viewer", None),
        stalled=getattr(request.state, "stalled", None),
        csrf=compute_csrf_token(request),
        refusal=refusal,
        **context,
    )
    return HTMLResponse(page, refusal.status if refusal else HTTPStatus.OK)


def redirect_to(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def build_download_response(filename: str, content: bytes) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(filename)}"
    return Response(
        content, media_type="application/octet-stream", headers={"Content-Disposition": disposition}
    )

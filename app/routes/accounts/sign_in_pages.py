"""Signing in by password, personal link or OpenID Connect, and signing out."""

import secrets
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from app.core.errors import ForbiddenError, InvalidInputError, NotFoundError, RequestError
from app.features.accounts import credentials, identities, oidc, passwords
from app.models.accounts import CredentialKind, Provider, User
from app.web.access import SESSION_COOKIE, OptionalUser, SessionUser, require_same_origin
from app.web.parameters import BaseUrl, CurrentContext
from app.web.rendering import redirect_to, render_page

BROWSER_COOKIE = "kernelrank_browser"
OIDC_FLOW_COOKIE = "kernelrank_oidc"

FormText = Annotated[str, Form()]

router = APIRouter()


def set_cookie(response: Response, base_url: str, name: str, value: str, lifetime: timedelta) -> None:
    is_https = base_url.startswith("https:")
    response.set_cookie(
        name, value, int(lifetime.total_seconds()), httponly=True, samesite="lax", secure=is_https
    )


def create_sign_in_response(db: Session, user: User, base_url: str, destination: str = "/") -> Response:
    """Start a session for `user`, commit, and return a redirect that sets the cookies."""
    session_secret = credentials.start_session(db, user)
    db.commit()
    response = redirect_to(destination)
    set_cookie(
        response, base_url, SESSION_COOKIE, session_secret, credentials.LIFETIMES[CredentialKind.SESSION]
    )
    if browser_token := passwords.derive_browser_token(user):
        set_cookie(response, base_url, BROWSER_COOKIE, browser_token, timedelta(days=365))
    return response


def render_sign_in_page(
    request: Request, db: Session, error: RequestError | None = None, identifier: str = ""
) -> Response:
    return render_page(
        request, "accounts/sign_in.html", error, provider=oidc.find_provider(db), identifier=identifier
    )


def render_invitation_page(
    request: Request, db: Session, link: str, error: RequestError | None = None
) -> Response:
    invited_user = credentials.get_invited_user(db, link)
    return render_page(
        request,
        "accounts/invitation.html",
        error,
        invited_user=invited_user,
        min_password_length=passwords.MIN_LENGTH,
    )


@router.get("/sign-in")
def show_sign_in(request: Request, site: CurrentContext, viewer: OptionalUser) -> Response:
    with site.open_session() as db:
        return redirect_to("/") if viewer else render_sign_in_page(request, db)


@router.post("/sign-in", dependencies=[Depends(require_same_origin)])
def sign_in_by_password(
    request: Request,
    site: CurrentContext,
    base_url: BaseUrl,
    identifier: FormText = "",
    password: FormText = "",
) -> Response:
    client_ip = request.client.host if request.client else ""
    with site.open_session() as db:
        try:
            user = passwords.authenticate_user(
                db, identifier, password, client_ip, request.cookies.get(BROWSER_COOKIE)
            )
        except RequestError as error:
            return render_sign_in_page(request, db, error, identifier)
        return create_sign_in_response(db, user, base_url)


@router.get("/sign-in/{link}")
def confirm_sign_in(request: Request, site: CurrentContext, link: str) -> Response:
    """Show the form that redeems `link`. A GET must not: mail scanners and chat previews fetch links."""
    with site.open_session() as db:
        return render_invitation_page(request, db, link)


@router.post("/sign-in/{link}", dependencies=[Depends(require_same_origin)])
def sign_in_by_link(
    request: Request, site: CurrentContext, base_url: BaseUrl, link: str, password: FormText = ""
) -> Response:
    with site.open_session() as db:
        user = credentials.redeem_link(db, link)
        try:
            if password:
                passwords.set_password(db, user, password)
        except InvalidInputError as error:
            db.rollback()
            return render_invitation_page(request, db, link, error)
        return create_sign_in_response(db, user, base_url)


@router.post("/sign-out")
def sign_out(request: Request, site: CurrentContext, _user: SessionUser) -> Response:
    with site.open_session() as db, db.begin():
        credentials.end_session(db, request.cookies[SESSION_COOKIE])
    response = redirect_to("/")
    response.delete_cookie(SESSION_COOKIE)
    return response


def find_saved_provider(site: CurrentContext) -> Provider | None:
    with site.open_session() as db:
        return oidc.find_provider(db)


SavedProvider = Annotated[Provider | None, Depends(find_saved_provider)]


async def require_provider(provider: SavedProvider) -> Provider:
    if provider is None:
        raise NotFoundError("This course has no single sign-on. Use your password or personal link.")
    return provider


CourseProvider = Annotated[Provider, Depends(require_provider)]


@router.get("/oidc/start")
async def start_oidc_sign_in(provider: CourseProvider, base_url: BaseUrl) -> Response:
    """Redirect to the provider. It is a GET because the CSP forbids forms that lead to another site."""
    secret = secrets.token_urlsafe(32)
    response = redirect_to(await oidc.build_authorization_url(provider, base_url, secret))
    set_cookie(response, base_url, OIDC_FLOW_COOKIE, secret, timedelta(minutes=30))
    return response


@router.get(oidc.CALLBACK_PATH)
async def handle_oidc_callback(
    request: Request,
    site: CurrentContext,
    provider: CourseProvider,
    base_url: BaseUrl,
    state: str = "",
    code: str = "",
    error: str = "",
) -> Response:
    secret = request.cookies.get(OIDC_FLOW_COOKIE)
    if not secret or not credentials.is_derived_secret(state, secret, "state"):
        raise ForbiddenError(
            "This sign-in began in another browser or tab, or took too long. Start it again."
        )
    if error or not code:
        raise ForbiddenError(f"The provider did not sign you in ({error[:80] or 'no code'}). Start again.")
    claims = await oidc.fetch_claims(provider, base_url, secret, code)

    def sign_in_user() -> Response:
        with site.open_session() as db:
            return create_sign_in_response(
                db, identities.authenticate_subject(db, provider, claims), base_url
            )

    response = await run_in_threadpool(sign_in_user)
    response.delete_cookie(OIDC_FLOW_COOKIE)
    return response

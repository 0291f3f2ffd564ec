"""Authentication dependencies. Pages accept only the session cookie, and the API only a bearer token."""

from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from app.core.errors import ForbiddenError, UnauthenticatedError
from app.features.accounts.credentials import derive_secret, find_credential_owner, is_derived_secret
from app.features.autograders.tokens import find_autograder
from app.models.accounts import CredentialKind, User
from app.models.autograders import Autograder
from app.web.job_waiting import wait_for_job
from app.web.parameters import BaseUrl, CurrentContext

SESSION_COOKIE = "kernelrank_session"


def compute_csrf_token(request: Request) -> str:
    return derive_secret(request.cookies.get(SESSION_COOKIE, ""), "csrf")


async def require_same_origin(request: Request, base_url: BaseUrl) -> None:
    """Browsers send Sec-Fetch-Site only over HTTPS or to loopback, so otherwise check Origin."""
    if fetch_site := request.headers.get("sec-fetch-site"):
        is_allowed = fetch_site in ("same-origin", "none")
    else:
        host = request.headers.get("origin", base_url).partition("://")[2]
        is_allowed = host in (request.headers.get("host"), urlsplit(base_url).netloc)
    if not is_allowed:
        raise ForbiddenError("This form was sent from another site. Open the page here and send it again.")


def get_optional_user(request: Request, site: CurrentContext) -> User | None:
    if session_cookie := request.cookies.get(SESSION_COOKIE):
        with site.open_session() as db:
            request.state.viewer = user = find_credential_owner(db, CredentialKind.SESSION, session_cookie)
            return user
    return None


OptionalUser = Annotated[User | None, Depends(get_optional_user)]


async def require_session_user(request: Request, user: OptionalUser) -> User:
    """Return the signed-in user. The CSRF token of every form is checked here, so no route can omit it."""
    if user is None:
        raise UnauthenticatedError(
            "Sign in to see this page. If you cannot, ask the course staff for a link."
        )
    if request.method not in ("GET", "HEAD"):
        submitted_token = (await request.form()).get("csrf")
        if not is_derived_secret(submitted_token, request.cookies[SESSION_COOKIE], "csrf"):
            raise ForbiddenError(
                "This form is out of date or came from another site. Reload the page and try again."
            )
    return user


SessionUser = Annotated[User, Depends(require_session_user)]


Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def authenticate_token(site: CurrentContext, bearer: Bearer) -> User | Autograder:
    if bearer is None:
        raise UnauthenticatedError(
            "Send the header 'Authorization: Bearer TOKEN'. Your account page makes tokens."
        )
    with site.open_session() as db:
        if token_owner := find_credential_owner(
            db, CredentialKind.TOKEN, bearer.credentials
        ) or find_autograder(db, bearer.credentials):
            return token_owner
    raise UnauthenticatedError("This token is unknown or was revoked. Your account page makes a new one.")


async def authenticate_api_client(
    request: Request, site: CurrentContext, bearer: Bearer
) -> User | Autograder:
    """Authenticate the token. Staff then wait for a running job, so that they see its complete result."""
    token_owner = await run_in_threadpool(authenticate_token, site, bearer)
    if token_owner.is_staff and await wait_for_job(request):
        return await run_in_threadpool(authenticate_token, site, bearer)  # A new term revokes the token.
    return token_owner


ApiClient = Annotated[User | Autograder, Depends(authenticate_api_client)]
"""For the few routes that an autograder's token may use too."""


async def require_api_user(token_owner: ApiClient) -> User:
    if isinstance(token_owner, Autograder):
        raise ForbiddenError("An autograder token can only submit for students and read the results.")
    return token_owner


ApiUser = Annotated[User, Depends(require_api_user)]


def require_staff(user: User) -> User:
    if not user.is_staff:
        raise ForbiddenError("Only course staff can do this.")
    return user


async def require_staff_session(user: SessionUser) -> User:
    return require_staff(user)


async def require_staff_token(user: ApiUser) -> User:
    return require_staff(user)


StaffSessionUser = Annotated[User, Depends(require_staff_session)]
StaffApiUser = Annotated[User, Depends(require_staff_token)]

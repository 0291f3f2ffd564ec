"""Pages and API routes for the caller's own alias, password and tokens."""

from datetime import datetime
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict
from sqlalchemy.orm import Session

from app.core.errors import RequestError
from app.features.accounts import credentials, passwords
from app.features.accounts.aliases import choose_alias
from app.features.accounts.people import get_user
from app.features.accounts.schemas import Person
from app.features.accounts.throttle import RateLimit, record_attempts
from app.models.accounts import User
from app.routes.accounts.sign_in_pages import FormText, create_sign_in_response
from app.web.access import ApiUser, SessionUser
from app.web.paging import Page, Paging
from app.web.parameters import BaseUrl, CurrentContext, RowId
from app.web.rendering import redirect_to, render_page

MAX_ALIAS_ATTEMPTS = 15

pages = APIRouter(prefix="/account")
api = APIRouter(prefix="/me", tags=["account"])


class NewAlias(BaseModel):
    alias: str


class TokenRequest(BaseModel):
    label: str = ""


class NewToken(BaseModel):
    token: str


class Token(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    label: str
    created_at: datetime


def change_alias(db: Session, user_id: int, alias: str) -> User:
    """Set the alias of `user_id`. It is rate-limited, since a rejection reveals a word on the roster."""
    record_attempts(db, RateLimit(f"alias {user_id}", MAX_ALIAS_ATTEMPTS))
    choose_alias(db, user := get_user(db, user_id), alias)
    db.commit()
    return user


def render_account_page(
    request: Request, db: Session, user: User, error: RequestError | None = None, saved: str = ""
) -> Response:
    db.rollback()
    tokens = credentials.list_api_tokens(db, user)
    return render_page(
        request,
        "accounts/account.html",
        error,
        tokens=tokens,
        saved=saved,
        min_password_length=passwords.MIN_LENGTH,
    )


@pages.get("")
def show_account(request: Request, site: CurrentContext, user: SessionUser, saved: str = "") -> Response:
    with site.open_session() as db:
        return render_account_page(request, db, user, saved=saved)


@pages.post("/alias")
def save_alias(request: Request, site: CurrentContext, user: SessionUser, alias: FormText = "") -> Response:
    with site.open_session() as db:
        try:
            change_alias(db, user.id, alias)
        except RequestError as error:
            return render_account_page(request, db, user, error)
    return redirect_to("/account?saved=alias")


@pages.post("/password")
def save_password(
    request: Request,
    site: CurrentContext,
    user: SessionUser,
    base_url: BaseUrl,
    current: FormText = "",
    password: FormText = "",
) -> Response:
    with site.open_session() as db:
        try:
            passwords.change_password(db, stored_user := get_user(db, user.id), current, password)
        except RequestError as error:
            return render_account_page(request, db, user, error)
        return create_sign_in_response(db, stored_user, base_url, "/account?saved=password")


@pages.post("/tokens")
def show_new_token(
    request: Request, site: CurrentContext, user: SessionUser, base_url: BaseUrl, label: FormText = ""
) -> Response:
    token = create_token(site, user, TokenRequest(label=label)).token
    return render_page(request, "accounts/new_token.html", token=token, base_url=base_url)


@pages.post("/tokens/{token_id}/revoke")
def revoke_token_from_page(site: CurrentContext, user: SessionUser, token_id: RowId) -> Response:
    revoke_token(site, user, token_id)
    return redirect_to("/account")


@api.get("")
def read_own_account(user: ApiUser) -> Person:
    return Person.model_validate(user)


@api.patch("")
def change_own_alias(site: CurrentContext, user: ApiUser, change: NewAlias) -> Person:
    with site.open_session() as db:
        return Person.model_validate(change_alias(db, user.id, change.alias))


@api.get("/tokens")
def list_tokens(site: CurrentContext, user: ApiUser, paging: Paging) -> Page[Token]:
    with site.open_session() as db:
        return paging.build_page(credentials.list_api_tokens(db, user), Token.model_validate)


@api.post("/tokens", status_code=HTTPStatus.CREATED)
def create_token(site: CurrentContext, user: ApiUser, token_request: TokenRequest) -> NewToken:
    with site.open_session() as db, db.begin():
        return NewToken(token=credentials.create_api_token(db, user, token_request.label))


@api.delete("/tokens/{token_id}", status_code=HTTPStatus.NO_CONTENT)
def revoke_token(site: CurrentContext, user: ApiUser, token_id: RowId) -> None:
    with site.open_session() as db, db.begin():
        credentials.revoke_token(db, user, token_id)

"""Signing in through the institution's OpenID Connect provider.

The browser stores one random secret in a cookie during the flow. The state, the nonce and the PKCE verifier
are derived from it, so an authorization response is valid only in the browser that started the flow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from ssl import SSLContext
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App
from pydantic import BaseModel, ConfigDict, StringConstraints
from sqlalchemy import delete
from sqlalchemy.orm import Session

from app.core.errors import InvalidInputError
from app.db.audit_log import record_audit_entry
from app.features.accounts.credentials import derive_secret
from app.features.accounts.oidc_claims import merge_claims, needs_userinfo, remove_empty_claims
from app.models.accounts import Provider, RosterField, User

PROVIDER_ID = 1
CALLBACK_PATH = "/oidc/callback"
DISCOVERY_PATH = "/.well-known/openid-configuration"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
TIMEOUT_S = 10

SingleLine = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500, pattern=r"^\P{Cc}*$")]


class Configuration(BaseModel):
    """The provider's settings, without the client secret."""

    model_config = ConfigDict(from_attributes=True)

    name: SingleLine = "your university account"
    issuer: SingleLine
    client_id: SingleLine
    claim: SingleLine = "email"
    matches: RosterField = RosterField.EMAIL
    login_domain: SingleLine = ""


class NewConfiguration(Configuration):
    client_secret: SingleLine = ""
    """If empty, the saved secret is kept."""


def find_provider(db: Session) -> Provider | None:
    return db.get(Provider, PROVIDER_ID)


@cache
def get_tls_context(trust_env: bool) -> SSLContext:
    """Return a shared context. Otherwise each client would load the certificates on the event loop."""
    return httpx2.create_ssl_context(trust_env=trust_env)


def create_client(provider: Provider) -> StarletteOAuth2App:
    return StarletteOAuth2App(
        StarletteIntegration("course"),
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=provider.issuer + DISCOVERY_PATH,
        client_kwargs={
            "scope": "openid email profile",
            "code_challenge_method": "S256",
            "timeout": TIMEOUT_S,
            "trust_env": (trust_env := urlsplit(provider.issuer).hostname not in LOOPBACK_HOSTS),
            "verify": get_tls_context(trust_env),
        },
    )


@contextmanager
def translate_provider_errors(provider: Provider) -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        raise InvalidInputError(f"Signing in at {provider.issuer} failed: {str(error)[:300]}") from error
    except httpx2.HTTPStatusError as error:
        raise InvalidInputError(
            f"{error.request.url} responded with status {error.response.status_code}."
        ) from error
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InvalidInputError(
            f"{provider.issuer} could not be reached: {error or type(error).__name__}"
        ) from error
    except (ValueError, KeyError, AttributeError, RuntimeError) as error:
        raise InvalidInputError(f"{provider.issuer} did not send a valid OpenID Connect response.") from error


def is_secure_issuer_url(issuer: str) -> bool:
    try:
        url = urlsplit(issuer)
        is_secure = url.scheme == "https" or (url.scheme == "http" and url.hostname in LOOPBACK_HOSTS)
        return (
            is_secure
            and bool(url.hostname)
            and url.port != 0
            and not (url.username or url.query or url.fragment)
        )
    except ValueError:
        return False


async def verify_provider(configuration: NewConfiguration, saved_provider: Provider | None) -> Provider:
    """Validate `configuration`, fetch the issuer's discovery document and return the provider to save.

    The client secret of `saved_provider` is reused only for the same issuer.
    """
    provider = Provider(id=PROVIDER_ID, **configuration.model_dump())
    provider.issuer = configuration.issuer.removesuffix(DISCOVERY_PATH).rstrip("/")
    provider.login_domain = configuration.login_domain.lstrip("@").lower()
    if not is_secure_issuer_url(provider.issuer):
        raise InvalidInputError("The issuer must be an https URL, such as https://login.example.edu.")
    if not configuration.client_secret and saved_provider and saved_provider.issuer == provider.issuer:
        provider.client_secret = saved_provider.client_secret
    for field in ("name", "client_id", "client_secret", "claim"):
        if not getattr(provider, field):
            raise InvalidInputError(f"Enter the {field.replace('_', ' ')} for this issuer.")
    await build_authorization_url(provider, "", "")
    return provider


def save_provider(db: Session, actor: User, provider: Provider | None) -> None:
    """Store `provider`, or turn single sign-on off if it is None."""
    if provider:
        db.merge(provider)
        detail = (
            f"{provider.issuer}, client {provider.client_id}; {provider.claim} matches {provider.matches}."
        )
    else:
        db.execute(delete(Provider))
        detail = "Turned off."
    record_audit_entry(db, actor, "single sign-on", detail)


async def build_authorization_url(provider: Provider, base_url: str, secret: str) -> str:
    derived_parameters = {
        purpose: derive_secret(secret, purpose) for purpose in ("state", "nonce", "code_verifier")
    }
    with translate_provider_errors(provider):
        return str(
            (
                await create_client(provider).create_authorization_url(
                    base_url + CALLBACK_PATH, **derived_parameters
                )
            )["url"]
        )


async def fetch_claims(provider: Provider, base_url: str, secret: str, code: str) -> dict[str, Any]:
    """Exchange the authorization `code` for the user's claims.

    Authlib checks the ID token's signature, issuer, audience, expiry and nonce, and userinfo's `sub`.
    """
    client = create_client(provider)
    with translate_provider_errors(provider):
        # By default Authlib sends the secret in a header, even if the provider does not support that.
        metadata = await client.load_server_metadata()
        methods = metadata.get("token_endpoint_auth_methods_supported") or ()
        if "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        verifier = derive_secret(secret, "code_verifier")
        token = await client.fetch_access_token(base_url + CALLBACK_PATH, code=code, code_verifier=verifier)
        claims = token["userinfo"] = await client.parse_id_token(token, nonce=derive_secret(secret, "nonce"))
        if claims is None:
            raise InvalidInputError(f"{provider.issuer} sent no ID token.")
        token_claims = remove_empty_claims(claims)
        if metadata.get("userinfo_endpoint") and needs_userinfo(provider, token_claims):
            return merge_claims(token_claims, remove_empty_claims(await client.userinfo(token=token)))
        return token_claims

"""Which of an OpenID Connect provider's claims can identify a person."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from app.core.errors import ForbiddenError, InvalidInputError
from app.features.accounts.details import normalize_text
from app.models.accounts import Provider

type Claims = Mapping[str, Any]

GOOGLE_HOST = "accounts.google.com"
ENTRA_DOMAINS = (
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.partner.microsoftonline.cn",
    "sts.windows.net",
    "sts.chinacloudapi.cn",
    "ciamlogin.com",
)
VERIFICATION_CLAIMS = ("email_verified", "xms_edov", "hd")
MAX_SUBJECT_LENGTH = 255


def is_true(claim_value: object) -> bool:
    """Some providers encode a boolean claim as a string or a number."""
    return str(claim_value).lower() in ("true", "1")


def is_in_domain(host: str, domain: str) -> bool:
    return bool(domain) and (host == domain or host.endswith(f".{domain}"))


def remove_empty_claims(claims: Claims) -> dict[str, Any]:
    return {name: value for name, value in claims.items() if value not in (None, "")}


def needs_userinfo(provider: Provider, token_claims: Claims) -> bool:
    """Return True if the ID token lacks `provider.claim`, or has an email without its verification status."""
    if provider.claim not in token_claims:
        return True
    return provider.claim == "email" and not token_claims.keys() & {"email_verified", "xms_edov"}


def merge_claims(token_claims: Claims, userinfo: Claims) -> dict[str, Any]:
    """Add `userinfo` to `token_claims`, which take precedence.

    The verification claims in `userinfo` describe its own email, so they are omitted if the emails differ.
    """
    emails = {str(source["email"]).lower() for source in (token_claims, userinfo) if "email" in source}
    omitted_names = VERIFICATION_CLAIMS if len(emails) > 1 else ()
    return {name: value for name, value in userinfo.items() if name not in omitted_names} | dict(token_claims)


def get_verification_error(provider: Provider, claims: Claims) -> str | None:
    """Return why the provider is not authoritative for the `email` claim, or None if it is."""
    issuer_host = urlsplit(provider.issuer).hostname or ""
    email_domain = str(claims["email"]).rpartition("@")[2].lower()
    if not is_true(claims.get("email_verified", True)):
        return "The claim email_verified is false."
    if any(is_in_domain(issuer_host, domain) for domain in ENTRA_DOMAINS):
        if is_true(claims.get("xms_edov")):
            return None
        return "Entra must send the optional claim xms_edov as true. Tell the staff."
    if issuer_host == GOOGLE_HOST:
        # Google keeps email_verified true after a third-party mailbox changes owner.
        if "email_verified" in claims and ("hd" in claims or email_domain == "gmail.com"):
            return None
        return "Google must send email_verified and hd. Use your institution's Google Workspace account."
    # An institution's provider often omits email_verified for the addresses that the institution assigns.
    is_own_domain = is_in_domain(issuer_host, email_domain) or is_in_domain(
        email_domain, provider.login_domain
    )
    if "email_verified" in claims or is_own_domain:
        return None
    return f"It sent no email_verified claim, and {email_domain} is not the domain of logins. Tell the staff."


def get_subject(provider: Provider, claims: Claims) -> str:
    subject = str(claims.get("sub", ""))
    if not 0 < len(subject) <= MAX_SUBJECT_LENGTH or not subject.isprintable():
        raise InvalidInputError(
            f"{provider.issuer} sent a sub claim that is not 1 to {MAX_SUBJECT_LENGTH} printable characters."
        )
    return subject


def get_trusted_identifier(provider: Provider, claims: Claims) -> str:
    """Return the value of `provider.claim`. Raise Forbidden if it must not be compared with the roster."""
    claim_value = claims.get(provider.claim)
    if isinstance(claim_value, bool) or not isinstance(claim_value, str | int):
        raise ForbiddenError(
            f"The provider sent no {provider.claim!r}, only {', '.join(claims)}. Tell the staff."
        )
    identifier = str(claim_value).strip(" ")
    # Roster lookups normalise text, which would map the provider's distinct identifiers to one account.
    if " " in identifier or not identifier.isprintable() or identifier != normalize_text(identifier):
        raise ForbiddenError(f"The claim {provider.claim!r} has invalid characters: {identifier[:80]!a}.")
    if provider.claim == "email" and (error := get_verification_error(provider, claims)):
        raise ForbiddenError(f"The provider has not verified that {identifier} is yours. {error}")
    return identifier

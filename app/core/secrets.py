"""Generating and hashing the secrets of links, sessions and tokens."""

import hashlib
import secrets

SECRET_BYTES = 32


def generate_secret() -> str:
    return f"kr_{secrets.token_urlsafe(SECRET_BYTES)}"


def compute_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()

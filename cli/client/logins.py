"""Saved API tokens. They are keyed by server URL, so that a token is never sent to another server."""

from __future__ import annotations

import getpass
import json
import os
import sys
import tempfile
from pathlib import Path

from cli.client.connection import ClientError, Connection, normalize_server_url


def get_logins_path() -> Path:
    config_directory = (
        os.environ.get("XDG_CONFIG_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".config"
    )
    return Path(config_directory) / "kernelrank" / "logins.json"


def load_tokens() -> dict[str, str]:
    """Return the saved tokens by server URL, with the most recent login last."""
    path = get_logins_path()
    try:
        return {server: str(token) for server, token in json.loads(path.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ClientError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, AttributeError):
        raise ClientError(f"{path} is corrupt. Delete it, and log in again.") from None


def save_token(server: str, token: str | None) -> None:
    """Save `token` for `server`, or remove the saved token if `token` is None."""
    path, tokens = get_logins_path(), load_tokens()
    tokens.pop(server, None)
    if token:
        tokens[server] = token
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary_file:  # mode 600
            json.dump(tokens, temporary_file, indent=2)
        Path(temporary_file.name).replace(path)
    except OSError as error:
        raise ClientError(f"Cannot write {path}: {error.strerror}.") from None


def prompt_for_token(server: str) -> str:
    """Read the token from stdin. An argument would appear in the shell history and the process list."""
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"Create a token at {server}/account and paste it (not shown): ").strip()
        except EOFError:
            return ""
    return sys.stdin.buffer.readline().decode("utf-8-sig", "replace").strip()


def resolve_server_url(requested_server: str | None) -> str:
    server = requested_server or next(reversed(load_tokens()), None)
    if not server:
        raise ClientError("You are not logged in. Run `kernelrank login ADDRESS`, with your course's URL.")
    return normalize_server_url(server)


def find_token(requested_server: str | None) -> str | None:
    """Return KERNELRANK_TOKEN, or else the saved token.

    KERNELRANK_TOKEN requires `requested_server`, so that it never goes to the server of an unrelated login.
    """
    environment_token = os.environ.get("KERNELRANK_TOKEN", "").strip()
    if environment_token and not requested_server:
        raise ClientError(
            "KERNELRANK_TOKEN is set, so name its site too, with KERNELRANK_SERVER or --server."
        )
    return environment_token or load_tokens().get(resolve_server_url(requested_server))


def create_connection(requested_server: str | None) -> Connection:
    token, server = find_token(requested_server), resolve_server_url(requested_server)
    if not token:
        raise ClientError(
            f"You are not logged in to {server}. Run `kernelrank login {server}`, "
            "or `make login` in the starter kit.",
            "unauthenticated",
        )
    return Connection(server, token)

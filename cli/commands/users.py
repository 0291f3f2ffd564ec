"""The commands that manage accounts. Imports are lazy, for startup time."""

import json
from typing import Annotated, Literal

import typer

from cli.bootstrap import get_base_url, get_database_name, open_transaction
from cli.options import AsJson
from reference.errors import SetupError

commands = typer.Typer(help="Add users and get their sign-in links.", no_args_is_help=True)


@commands.command("add")
def add_user(
    email: str,
    role: Annotated[Literal["student", "staff"], typer.Option(help="Staff are never ranked.")] = "student",
    as_json: AsJson = False,
) -> None:
    """Add a user, and print their API token and one-time sign-in link."""
    from app.db.audit_log import record_audit_entry
    from app.features.accounts.aliases import replace_revealing_aliases
    from app.features.accounts.credentials import create_api_token, create_sign_in_link
    from app.features.accounts.people import add_person, find_user_by_email
    from app.models.accounts import Role

    with open_transaction() as db:
        if existing_user := find_user_by_email(db, email):
            raise SetupError(
                f"{existing_user.email} already has a {existing_user.role} account. "
                "`kernelrank user link` gives a new link."
            )
        user = add_person(db, email, Role(role))
        replace_revealing_aliases(db)
        record_audit_entry(db, None, "add person", f"Added {user.email} as {role}.", subject_id=user.id)
        token, link = (
            create_api_token(db, user, "From the operator"),
            create_sign_in_link(db, user, get_base_url()),
        )
    if as_json:
        typer.echo(
            json.dumps({"token": token, "sign_in_url": link, "email": user.email, "alias": user.alias})
        )
    else:
        typer.echo(f"Added {user.email} as {role}.\nSign-in link (works once): {link}\nAPI token: {token}")


@commands.command("link")
def print_sign_in_link(email: str, as_json: AsJson = False) -> None:
    """Print a new one-time sign-in link for someone who has an account."""
    from app.db.audit_log import record_audit_entry
    from app.features.accounts.credentials import create_sign_in_link
    from app.features.accounts.people import find_user_by_email

    with open_transaction() as db:
        user = find_user_by_email(db, email)
        if user is None:
            raise SetupError(
                f"{email} has no account in {get_database_name(db)}. `kernelrank user add` creates one."
            )
        link = create_sign_in_link(db, user, get_base_url())
        record_audit_entry(db, None, "new link", f"Made a sign-in link for {user.label}.", subject_id=user.id)
    typer.echo(json.dumps({"sign_in_url": link}) if as_json else link)

"""Errors that are never caused by a submission."""


class SetupError(Exception):
    """The installation or an assignment is unusable. The message names the cause and the fix."""

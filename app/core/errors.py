"""Errors that reject a request. Each message names the cause and the remedy."""

from http import HTTPStatus


class RequestError(Exception):
    status = HTTPStatus.BAD_REQUEST


class UnauthenticatedError(RequestError):
    status = HTTPStatus.UNAUTHORIZED


class ForbiddenError(RequestError):
    status = HTTPStatus.FORBIDDEN


class NotFoundError(RequestError):
    status = HTTPStatus.NOT_FOUND


class ConflictError(RequestError):
    status = HTTPStatus.CONFLICT


class InvalidInputError(RequestError):
    status = HTTPStatus.UNPROCESSABLE_ENTITY


class ThrottledError(RequestError):
    status = HTTPStatus.TOO_MANY_REQUESTS

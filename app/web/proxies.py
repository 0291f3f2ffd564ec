"""Applies X-Forwarded-For and X-Forwarded-Proto, but only from the operator's trusted proxies."""

import logging
from collections.abc import Sequence
from typing import Any, cast

from pydantic import IPvAnyNetwork
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

MAX_WARNINGS = 10

log = logging.getLogger(__name__)


class TrustedProxyMiddleware:
    def __init__(self, app: ASGIApp, trusted: Sequence[IPvAnyNetwork]) -> None:
        # Uvicorn reads the list from the right up to the first untrusted host, so it ignores forged entries.
        forwarding = ProxyHeadersMiddleware(cast(Any, app), [str(network) for network in trusted])
        self.app, self.forwarding, self.trusted = app, cast(ASGIApp, forwarding), forwarding.trusted_hosts
        self.warned_peers: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        peer = (scope.get("client") or [""])[0]
        if peer in self.trusted:
            return await self.forwarding(scope, receive, send)
        if any(name == b"x-forwarded-for" for name, _ in scope.get("headers", ())):
            self.warn_once(peer)
        return await self.app(scope, receive, send)

    def warn_once(self, peer: str) -> None:
        if peer not in self.warned_peers and len(self.warned_peers) < MAX_WARNINGS:
            self.warned_peers.add(peer)
            log.warning(
                "Ignoring X-Forwarded-For from %s. If that is your proxy, add it to "
                "KERNELRANK_TRUSTED_PROXIES, or all its visitors share one limit on wrong passwords.",
                peer,
            )

"""An OpenID Connect provider on loopback. It checks the client's secret, redirect URI and PKCE verifier."""

import hashlib
import secrets
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from typing import Annotated
from urllib.parse import urlencode

import uvicorn
from fastapi import Depends, FastAPI, Form, Request
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from joserfc import jwt
from joserfc.jwk import RSAKey

from app.server import create_listener, get_base_url

CLIENT_ID, CLIENT_SECRET = "course-client", "a-client-secret"


def generate_key():
    return RSAKey.generate_key(2048, {"kid": "1"})


class MockProvider:
    """A provider that returns `claims` in the ID token and `userinfo` from the userinfo endpoint."""

    def __init__(self, issuer):
        self.issuer, self.claims, self.userinfo, self.codes = issuer, {}, {}, {}
        self.client_id, self.claims_by_code = CLIENT_ID, {}
        self.signing_key = generate_key()
        keys = {"keys": [self.signing_key.as_dict(private=False)]}
        endpoints = {
            f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token", "userinfo")
        }
        self.metadata = endpoints | {"issuer": issuer, "jwks_uri": f"{issuer}/keys"}
        self.app = FastAPI()
        self.app.get("/.well-known/openid-configuration")(lambda: self.metadata)
        self.app.get("/keys")(lambda: keys)
        self.app.get("/userinfo")(lambda: {"sub": "subject"} | self.userinfo)
        self.app.get("/authorization")(self.handle_authorization)
        self.app.post("/token")(self.exchange_code)

    def handle_authorization(self, request: Request):
        authorization_request = self.codes[code := secrets.token_hex()] = request.query_params
        self.claims_by_code[code] = self.claims
        query = urlencode({"code": code, "state": authorization_request["state"]})
        return RedirectResponse(f"{authorization_request['redirect_uri']}?{query}")

    def exchange_code(
        self,
        client: Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))],
        code: Annotated[str, Form()],
        code_verifier: Annotated[str, Form()],
        redirect_uri: Annotated[str, Form()],
        client_id: Annotated[str, Form()] = "",
        client_secret: Annotated[str, Form()] = "",
    ):
        method = "client_secret_basic" if client else "client_secret_post"
        client_credentials = (client.username, client.password) if client else (client_id, client_secret)
        methods = self.metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        if method not in methods or client_credentials != (self.client_id, CLIENT_SECRET):
            return JSONResponse({"error": "invalid_client"}, 401)
        authorization_request = self.codes.pop(code, {})
        challenge = urlsafe_b64encode(hashlib.sha256(code_verifier.encode()).digest()).decode().rstrip("=")
        if (authorization_request.get("code_challenge"), authorization_request.get("redirect_uri")) != (
            challenge,
            redirect_uri,
        ):
            return JSONResponse({"error": "invalid_grant"}, 400)
        standard_claims = {
            "iss": self.issuer,
            "sub": "subject",
            "aud": self.client_id,
            "nonce": authorization_request["nonce"],
        }
        time_claims = {"iat": int(time.time()), "exp": int(time.time()) + 600}
        claims = standard_claims | time_claims | self.claims_by_code.pop(code)
        id_token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, self.signing_key)
        return {"token_type": "Bearer", "access_token": secrets.token_hex(), "id_token": id_token}


@contextmanager
def run_provider():
    with create_listener("127.0.0.1", 0) as listener:
        provider = MockProvider(get_base_url(listener))
        server = uvicorn.Server(uvicorn.Config(provider.app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield provider
        finally:
            server.should_exit = True
            thread.join()

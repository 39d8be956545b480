"""Who is calling: the files that a client signs in with, and the tokens that they earn."""

import json
import secrets
import time
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.rig.gcp.door import PROJECT, Reply, route

ACCOUNT, USER = f"operator@{PROJECT}.iam.gserviceaccount.com", "user@example.com"
CLIENT_ID, REFRESH_TOKEN = "gcloud.apps.googleusercontent.com", "a-refresh-token"


@cache
def _key():
    return rsa.generate_private_key(65537, 2048)


def key_file():
    pem = _key().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return json.dumps(
        {
            "type": "service_account",
            "project_id": PROJECT,
            "private_key_id": "1",
            "private_key": pem.decode(),
            "client_email": ACCOUNT,
            "token_uri": "https://oauth2.googleapis.com/token",
        }
    )


def login_file():
    login = {"client_id": CLIENT_ID, "client_secret": "none", "refresh_token": REFRESH_TOKEN}
    return json.dumps({"type": "authorized_user", "quota_project_id": PROJECT, **login})


def _signed_by_the_account(token):
    try:
        return jwt.decode(token, _key().public_key(), ["RS256"], {"verify_aud": False})
    except jwt.InvalidTokenError:
        return None


class Tokens:
    def __init__(self):
        self._access, self._identity = set(), {}

    def access(self):
        self._access.add(token := f"ya29.{secrets.token_hex(16)}")
        return token

    def identity(self, email, audience, lifetime_s):
        now = time.time()
        claims = {"email": email, "aud": audience, "iat": int(now), "exp": int(now + lifetime_s)}
        token = jwt.encode(claims | {"jti": secrets.token_hex(8)}, _key(), "RS256")
        self._identity[token] = (audience, now + lifetime_s)
        return token

    def opens_apis(self, token):
        return token in self._access or _signed_by_the_account(token) is not None

    def opens(self, url, token):
        audience, expires_at = self._identity.get(token, ("", 0))
        return audience.rstrip("/") in (url, CLIENT_ID) and time.time() < expires_at


@route("Token", "POST", "oauth2/token")
def token(gcp, call):
    granted = {"access_token": gcp.tokens.access(), "expires_in": 3599, "token_type": "Bearer"}
    if call.body.get("refresh_token") == REFRESH_TOKEN:
        return granted | {"id_token": gcp.tokens.identity(USER, CLIENT_ID, gcp.token_seconds)}
    if not (claims := _signed_by_the_account(call.body.get("assertion", ""))):
        return Reply({"error": "invalid_grant", "error_description": "Bad Request"}, 400)
    if audience := claims.get("target_audience"):
        return {"id_token": gcp.tokens.identity(ACCOUNT, audience, gcp.token_seconds)}
    return granted

"""A SciTokens issuer on the lab's loopback."""

import json
import ssl
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.lab.pki import HOST_CERT, HOST_KEY, HOUR

ANY_AUDIENCE = "https://wlcg.cern.ch/jwt/v1/any"
COMPUTE = "compute.read compute.create compute.modify compute.cancel"


class Issuer:
    def __init__(self, url="https://localhost"):
        self.url = url
        self.key = ec.generate_private_key(ec.SECP256R1())

    def token(self, subject="alice", lifetime=HOUR, **claims):
        """A WLCG token that ends `lifetime` seconds from now, which may be negative."""
        now = int(time.time())
        usual = {"iss": self.url, "sub": subject, "aud": ANY_AUDIENCE, "scope": COMPUTE, "wlcg.ver": "1.0"}
        times = {"iat": now - 60, "nbf": now - 60, "exp": now + lifetime, "jti": str(uuid.uuid4())}
        key = jwt.Key.load(self.key, "ES256")
        return jwt.encode(usual | times | claims, key, "ES256", headers={"kid": "lab"})

    @property
    def metadata(self):
        return {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}

    @property
    def keys(self):
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return {"keys": [key | {"kid": "lab", "alg": "ES256", "use": "sig"}]}


@contextmanager
def serving_issuer():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(issuer.keys if self.path == "/keys" else issuer.metadata).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(HOST_CERT, HOST_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        issuer = Issuer(f"https://localhost:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield issuer
        finally:
            server.shutdown()


@pytest.fixture(scope="session")
def issuer(pki):
    with serving_issuer() as serving:
        yield serving

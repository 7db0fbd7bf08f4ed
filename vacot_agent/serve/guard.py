"""Who may use the server. Every request passes here first, before any of its body is read."""

import hmac
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vacot_agent.serve.errors import STATUSES, Problem, problem

MAX_BODY = 100 * 2**20  # bytes in one request
OPEN = "/health"  # needs no token, so that a load balancer can ask
HEADERS = {
    "x-content-type-options": "nosniff",
    "x-frame-options": "SAMEORIGIN",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
}
SIGN_IN = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Sign in to vacot</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<body style="font: 1rem/2 system-ui; max-width: 24rem; margin: 20vh auto; padding: 1rem"><h1>vacot</h1><form>
<label>This server needs its token.<br><input name="token" type="password" autofocus required></label>
<button>Sign in</button></form></html>"""


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def reply(error: Problem, headers: dict[str, str] | None = None) -> JSONResponse:
    advice = {"queue_full": {"retry-after": "5"}, "insufficient_quota": {"x-should-retry": "false"}}
    return JSONResponse(
        {"error": error.model_dump()}, STATUSES[error.code], advice.get(error.code, {}) | (headers or {})
    )


def _is_local(request: HTTPConnection) -> bool:
    """A site that points its own name at 127.0.0.1 still sends that name as the Host."""
    peer = request.client.host if request.client else ""
    remote = any(mark in peer for mark in ".:") and not is_loopback(peer)  # a Unix socket's peer has no address
    host = request.headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return not remote and is_loopback(name)


def _from_another_site(request: HTTPConnection) -> bool:
    """A browser says where a request comes from, and no page can forge that. Following a link here is allowed."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        link = request.scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not link
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc.lower() != headers.get("host", "").lower()
    except ValueError:
        return True


def _same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, max_body: int = MAX_BODY) -> None:
        self.app, self.token, self.max_body = app, token, max_body
        self.session = hmac.new((token or "").encode(), b"session", "sha256").hexdigest()
        self.cookie = f"vacot-{self.session[:8]}"  # servers on one host share their cookies, whatever their ports
        self.too_large = f"a request may have at most {max_body:,} bytes"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        received = 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self.max_body:
                raise HTTPException(413, self.too_large)
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (self._refusal(HTTPConnection(scope)) or self.app)(scope, limited, marked)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        if _from_another_site(request):
            return reply(problem("forbidden", "another site may not use this server"))
        if not self.token and not _is_local(request):
            return reply(problem("forbidden", "with no token, this server answers only at localhost or 127.0.0.1"))
        if self.token and request.scope["path"] != OPEN and (refusal := self._sign_in(request, self.token)):
            return refusal
        length = request.headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > self.max_body):
            return reply(problem("too_large", self.too_large))
        return None

    def _sign_in(self, request: HTTPConnection, token: str) -> Response | None:
        """A program sends the token with each request. A browser gives it once, in a link, for a cookie."""
        reading = request.scope.get("method") == "GET"
        if reading and _same(request.query_params.get("token"), token):
            response = RedirectResponse("/" + quote(request.scope["path"].lstrip("/")), 303)
            secure = request.scope["scheme"] == "https"
            response.set_cookie(self.cookie, self.session, 30 * 86400, httponly=True, samesite="lax", secure=secure)
            return response
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and _same(given, token)) or _same(
            request.cookies.get(self.cookie), self.session
        ):
            return None
        challenge = {"www-authenticate": "Bearer"}
        if reading and "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(SIGN_IN, 401, challenge)
        return reply(problem("invalid_api_key", "send the server's token, as `Authorization: Bearer TOKEN`"), challenge)

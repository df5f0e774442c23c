"""`Set-Cookie`. The input's first line is the `Date` header; each further one sets a cookie.

Invariants: reading never raises; what is sent back is one printable header of bounded size, made only of pairs that
were set; another origin gets none of it.
"""

import re
from types import SimpleNamespace

from sansmcp_core import HttpExchange, HttpHead, parse_url
from sansmcp_core.http import cookies

WORDS = [b"\n", b"; Path=/", b"; Secure", b"; Max-Age=", b"; Expires=", b"; Domain=test", b"29 Feb 2028 23:59:59", b"="]
URL = "https://mcp.test/a/mcp"
OTHERS = ["http://mcp.test/a/mcp", "https://mcp.test:444/a/mcp", "https://sub.mcp.test/a/mcp", "https://test/a/mcp"]


def check(data):
    date, *lines = data.decode("latin-1").split("\n")
    jar = cookies.Cookies(SimpleNamespace(start=lambda port, exchange, listener: (exchange.headers, listener)))

    def start(url):
        request = HttpExchange("POST", parse_url(url), [])
        port = SimpleNamespace(now=0.0)
        return jar.start(
            port, request, SimpleNamespace(on_sent=None, on_head=lambda head: None, on_body=None, on_end=None)
        )

    start(URL)[1].on_head(HttpHead(200, [("date", date), *(("set-cookie", line) for line in lines)]))
    assert not any(start(url)[0] for url in OTHERS)
    if sent := start(URL)[0]:
        [(name, value)] = sent
        assert name == "cookie" and re.fullmatch("[ -~]+", value)
        assert len(value) <= cookies.MAX_JAR_BYTES + 3 * cookies.MAX_COOKIES
        offered = {tuple(map(str.strip, line.partition(";")[0].split("=", 1))) for line in lines}
        assert {tuple(pair.split("=", 1)) for pair in value.split("; ")} <= offered

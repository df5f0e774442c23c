from datetime import UTC, datetime
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

from sansmcp import HttpOptions
from sansmcp_core import HttpExchange, HttpHead, parse_url
from sansmcp_core.http.cookies import MAX_COOKIES, MAX_JAR_BYTES, Cookies

URL = "https://mcp.test/api/mcp"
DATE = "Mon, 01 Mar 2027 12:00:00 GMT"


class Jar:
    def __init__(self):
        self.cookies = Cookies(self)

    def start(self, port, exchange, listener):
        self.exchange, self.listener = exchange, listener

    def sent(self, url=URL, *, now=0, headers=(), bare=False):
        exchange = HttpExchange("POST", parse_url(url), list(headers), bare=bare)
        self.cookies.start(
            SimpleNamespace(now=now),
            exchange,
            SimpleNamespace(on_sent=None, on_head=lambda head: None, on_body=None, on_end=None),
        )
        assert exchange.headers == list(headers)  # it may be sent again, elsewhere
        (value,) = [value for name, value in self.exchange.headers if name == "cookie"] or [None]
        return value

    def set(self, *lines, url=URL, date=DATE):
        self.sent(url)
        self.listener.on_head(HttpHead(200, [("date", date), *(("set-cookie", line) for line in lines)]))
        return self


def test_the_endpoint_gets_its_cookies_back_and_a_new_client_starts_with_none(way, site):
    site.extra = [(b"set-cookie", b"AWSALB=a/b+c=; Path=/"), (b"set-cookie", b"route=7; HttpOnly; Path=/")]
    for _ in range(2):
        site.requests = []
        with way.connect(f"http://localhost:{site.port}", HttpOptions(headers={"Cookie": "mine=1"})) as call:
            assert call("header", {"name": "cookie"}) == "mine=1; AWSALB=a/b+c=; route=7"
        assert site.requests[0]["cookie"] == "mine=1"


@pytest.mark.parametrize("url", ["https://a.mcp.test/", "https://mcp.test:444/", "http://mcp.test/", "https://test/"])
def test_no_other_origin_gets_them_or_can_set_them(url):
    jar = Jar().set("a=1; Domain=mcp.test; Path=/")
    assert jar.sent(url) is None
    assert jar.set("a=2; Domain=mcp.test; Path=/", url=url).sent() == "a=1"


def test_a_request_that_is_part_of_signing_in_gets_none():
    assert Jar().set("a=1").sent(bare=True) is None


def test_paths():
    jar = Jar().set("root=1; Path=/", "implied=1", "exact=1; path=/api/mcp", "near=1; Path=/ap")
    assert jar.sent(URL + "?x=/") == "exact=1; implied=1; root=1"
    assert jar.sent("https://mcp.test/messages") == "root=1"


def test_the_newest_value_wins_even_over_the_users():
    assert Jar().set("a=1").set("a=2").sent(headers=[("cookie", "a=0; b=0;")]) == "b=0; a=2"


@pytest.mark.parametrize(
    "attributes",
    [
        "Max-Age=60",
        "Expires=Mon, 01 Mar 2027 12:01:00 GMT",
        "expires=Mon, 01-Mar-27 12:01:00 GMT",
        "Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        "Max-Age=soon; Expires=Mon, 01 Mar 2027 12:01:00 GMT",
    ],
)
def test_expiry(attributes):
    jar = Jar().set(f"a=1; {attributes}")
    assert (jar.sent(now=59), jar.sent(now=60)) == ("a=1", None)


@pytest.mark.parametrize("expires", ["soon", "01 Jan 99999 00:00:00", f"{'9' * 400} Jan 2027 00:00:00"], ids=range(3))
def test_a_cookie_whose_date_cannot_be_read_lasts_until_closing(expires):
    assert Jar().set(f"a=1; Expires={expires}").sent(now=1e9) == "a=1"


@pytest.mark.parametrize("date", [DATE, ""])
@pytest.mark.parametrize("attributes", ["Max-Age=0", "Max-Age=-1", "Expires=Thu, 01 Jan 1970 00:00:00 GMT"])
def test_deletion(attributes, date):
    assert Jar().set("a=1").set(f"a=; {attributes}", date=date).sent() is None


@given(st.lists(st.integers(0, 2**33), min_size=2, max_size=2, unique=True).map(sorted))
def test_dates_agree_with_the_standard_library(times):
    start, end = (format_datetime(datetime.fromtimestamp(each, UTC), usegmt=True) for each in times)
    jar, lifetime = Jar().set(f"a=1; Expires={end}", date=start), times[1] - times[0]
    assert (jar.sent(now=lifetime - 1), jar.sent(now=lifetime)) == ("a=1", None)


def test_a_secure_cookie_needs_https():
    assert Jar().set("a=1; Secure").sent() == "a=1"
    assert Jar().set("a=1; Secure", url="http://mcp.test/").sent("http://mcp.test/") is None


def test_the_jar_is_bounded_and_keeps_the_newest():
    many = Jar().set(*(f"c{number}=1" for number in range(500))).sent().split("; ")
    assert (len(many), many[-1]) == (MAX_COOKIES, "c499=1")
    assert len(Jar().set(*(f"c{number}={'x' * 4000}" for number in range(40))).sent()) <= MAX_JAR_BYTES
    assert Jar().set("big=" + "x" * 5000, "a=1; Max-Age=" + "9" * 5000).sent() == "a=1"


@given(st.lists(st.text('a=; \t\r\n\0é"-1') | st.text(), max_size=4))
def test_whatever_is_set_what_goes_back_fits_in_a_header(lines):
    value = Jar().set(*lines).sent() or ""
    assert value.isascii() and value.isprintable() and value == value.strip()

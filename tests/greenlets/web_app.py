"""A WSGI app. Each POST has a server of its own run the body, with the query as its timeout."""

from sansmcp import RequestTimeoutError, SyncClient, Timeouts
from tests.adapters.support import obedient


def app(environ, start_response):
    text = ""
    if environ["REQUEST_METHOD"] == "POST":
        with SyncClient(obedient(), timeouts=Timeouts(shutdown=0.1)) as client:
            client.call_tool("os.write(2, b'started')")
            try:
                line, seconds = environ["wsgi.input"].read().decode(), float(environ["QUERY_STRING"])
                text = client.call_tool(line, read_timeout_seconds=seconds).text
            except RequestTimeoutError:
                text = "timed out"
    start_response("200 OK", [])
    return [text.encode()]

"""An ASGI application in this process, in place of an HTTP server. See https://asgi.readthedocs.io/en/latest/specs/."""

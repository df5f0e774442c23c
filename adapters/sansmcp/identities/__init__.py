"""One object for many users of one server."""

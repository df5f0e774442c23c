"""The hosted server at its most credulous: it believes a cookie first, then a session, and only then the token."""

import re
from concurrent.futures import Future

from tests.identities.hosted import Hosted

ACCOUNT = re.compile(r"(?:user_[a-z]+|guest)-\d+")


def accounts(value):
    """The accounts whose stamp is anywhere in it. A refresh adds a fraction to a token, and keeps its account."""
    return set(ACCOUNT.findall(str(value)))


class Trusting(Hosted):
    """`ran_as` has the account that each tool call was taken for. It refuses a `dead` token, or none."""

    def __init__(self, modern=True):
        super().__init__(modern)
        self.ran_as, self.dead = {}, set()

    def respond(self, verb, headers, message):
        claims = [headers.get(name, "") for name in ("cookie", "mcp-session-id", "x-api-key", "authorization")]
        who = next((found[0] for claim in claims if (found := ACCOUNT.search(claim))), None)
        if who is None or headers.get("authorization", "").removeprefix("Bearer ") in self.dead:
            return 401, {"www-authenticate": "Bearer"}, None
        before = self.ran.total()
        status, extra, reply = super().respond(verb, {**headers, "authorization": who}, message)
        if self.ran.total() > before:
            self.ran_as[message["params"]["arguments"].get("n")] = who
        return status, {**extra, "set-cookie": f"of={who}"}, reply

    def later(self, seconds, value=None):
        """A future that has this value after so long."""
        future = Future()
        self.call_at(self.time + seconds, lambda: future.cancelled() or future.set_result(value))
        return future

    def sleep(self, client, seconds):
        """For middleware to await."""
        return client._open_engine().runtime.outcome_of(self.later(seconds))

    def sent_since(self, count):
        """The accounts in each request after the first `count`."""
        return [accounts(text) for _, _, text in self.requests[count:]]

"""What held-back requests ask of the token manager, and what it tells them that it did."""

from enum import Enum

from .challenge import Challenge, split_scopes


class Remedy(Enum):
    """What was done to get a token. A request counts these, so that its tries have an end."""

    NONE = "nothing new was asked of the provider"
    REFRESH = "a refresh"
    GRANT = "a new grant"


class Demand:
    """Why a flow runs. `status` is 401 or 403, or 0 if nothing has been refused yet."""

    def __init__(self, status: int = 0, challenge: Challenge | None = None, *, may_refresh: bool = True) -> None:
        self.status = status
        self.challenge = challenge or Challenge()
        self.may_refresh = may_refresh and status == 401  # a refresh brings no more scope
        self.has_caller = False  # a call is waiting, so a browser that opens is no surprise
        self.led_to_sign_in = False  # so the requests that wait may go on as whoever has signed in
        self.scopes: tuple[str, ...] = ()

    def join(self, status: int, challenge: Challenge, has_caller: bool) -> None:
        """One more request waits for the flow."""
        self.has_caller |= has_caller
        if status == self.status:
            self.scopes = split_scopes(*self.scopes, *challenge.scopes)

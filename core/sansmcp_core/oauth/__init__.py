"""OAuth for the HTTP transports, as a wrapper around an `Http`.

Start with `authorized`, which adds the token to each request and holds a refused one back. `manager` then decides what
to try: the `store`, a `renewal`, or a `first_token`. Those are generators, which `flow` runs, and they are built from
`discovery`, `clients`, `grants` and `tokens`. With no client around them, `sign_in_steps` signs in over two requests
and `revocation` signs out. `owners` says whose a sign-in is, and `credentials` where a secret may go. The rest are
plain readers and rules.
"""

from .authorized import Authorized
from .grants import SignIn
from .revocation import Revocation
from .settings import IdentityProvider, OAuthSettings
from .sign_in_steps import SignInStep
from .store import forget_tokens, has_tokens

__all__ = [
    "Authorized",
    "IdentityProvider",
    "OAuthSettings",
    "Revocation",
    "SignIn",
    "SignInStep",
    "forget_tokens",
    "has_tokens",
]

"""A bridge, through which a client of any revision reaches a server of any other. `sansmcp serve` runs one."""

from sansmcp_core.bridge.limits import BridgeLimits

from .bridge import Bridge

__all__ = ["Bridge", "BridgeLimits"]

"""Holds each request and result to the agreed revision. The tables are `protocol/methods.py` and the models' fields.

A server's request that the revision lacks is refused with -32601, and such a notification is dropped with a warning.
Fields and kinds of content that it lacks are kept.
"""

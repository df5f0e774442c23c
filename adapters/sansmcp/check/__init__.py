"""`sansmcp check`: property-based tests of any server, built on public names alone."""

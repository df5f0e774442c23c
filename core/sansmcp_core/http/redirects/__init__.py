"""Which redirects are followed, and the wrapper that follows them."""

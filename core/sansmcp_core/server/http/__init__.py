"""The server's side of Streamable HTTP, in both eras. It carries messages, and leaves what they mean to others."""

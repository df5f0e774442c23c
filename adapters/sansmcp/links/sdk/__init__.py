"""What was written for the official SDK: its transports, and its servers in memory.

Neither `mcp` nor `fastmcp` has a public name for the low-level server inside, so a later version may need a
change here.
"""

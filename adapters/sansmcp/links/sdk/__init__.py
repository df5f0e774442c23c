"""What was written for the official SDK: its transports, and its servers in memory."""

"""What a conversation says about its server: the rules that it breaks, and why connecting went as it did."""

"""For hosts: keeping each server of a group connected, and sharing connections between many users."""

"""The checks of `check_reactor`, and what they run on."""

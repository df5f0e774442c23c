"""The checks of `check_transport`, and what they run on."""

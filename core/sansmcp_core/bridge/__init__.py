"""The machine behind `sansmcp serve`, which lets a client of any revision reach a server of any other."""

"""What a run is given unless told otherwise. This loads no Hypothesis, so the command line can show it."""

MAX_TIME, TIMEOUT, MAX_EXAMPLES = 60.0, 10.0, 100

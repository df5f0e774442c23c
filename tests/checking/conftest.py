import json

import pytest

DRAWN = {}


@pytest.fixture(autouse=True)
def draw_once(monkeypatch):
    """Drawing is much of a run's cost, and many runs here have the same schemas and seed."""
    from sansmcp.check.values import Values  # Hypothesis objects to building strategies while pytest starts

    draw = Values.draw

    def remembered(values, *numbers, full=False):
        if (key := repr([values._source, values._supplied, numbers, full])) not in DRAWN:
            DRAWN[key] = json.dumps(draw(values, *numbers, full=full))
        return json.loads(DRAWN[key])

    monkeypatch.setattr(Values, "draw", remembered)

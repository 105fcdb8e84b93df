import pytest
from forcing import forcing

from lanewise._search import nearest, screens, sweeps, threshold


@pytest.fixture
def small_tiles(monkeypatch):
    """A few hundred rows then take every path that millions do."""
    for module, name, value in [
        (screens, "_ANSWER_BYTES", 16_000),
        (screens, "_MAX_QUERIES", 72),
        (screens, "_MAX_TILE_ROWS", 150),
        (sweeps, "_SAMPLE_ROWS", 40),
        (sweeps, "_SYMMETRY_ROWS_PER_PLACE", 8),
        (threshold, "_FIRST_TILE_ROWS", 40),
        (nearest, "_MIN_SCREENED_STEPS", 0),
    ]:
        monkeypatch.setattr(module, name, value)
    with forcing():
        yield

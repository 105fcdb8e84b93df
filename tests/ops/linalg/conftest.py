import pytest

from lanewise._compiler import specializer


@pytest.fixture
def any_size(monkeypatch):
    """Bake no size in, so that one compiled program serves them all."""
    monkeypatch.setattr(specializer, "_FREE_VARIANTS", 0)
    monkeypatch.setattr(specializer, "_STEPS_WORTH_BAKING", 2**62)

import importlib.util

import pytest


@pytest.fixture(autouse=True, scope="session")
def _frameworks():
    """These tests compare the frameworks with each other, so they need them all."""
    names = "torch", "jax", "tensorflow", "lightning", "accelerate", "transformers"
    if absent := [name for name in names if not importlib.util.find_spec(name)]:
        pytest.skip(f"not installed: {', '.join(absent)}")

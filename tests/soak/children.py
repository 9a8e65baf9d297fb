import os
from pathlib import Path


def child_environment():
    """For a Python that imports this same pixfeed, and these modules."""
    tests = Path(__file__).parent.parent
    return os.environ | {"PYTHONPATH": f"{tests.parent / 'src'}{os.pathsep}{tests}"}

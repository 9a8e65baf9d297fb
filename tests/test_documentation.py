import doctest
import inspect

import numpy as np
import pytest
from support import random_pixels

import pixfeed as pf


@pytest.mark.parametrize("name", pf.__all__)
def test_every_public_name_has_an_example_that_runs(name):
    names = {"np": np, "pf": pf, "data": pf.open(random_pixels(100, 32, 32, 3))}
    value = getattr(pf, name)
    assert ">>>" in inspect.getdoc(value)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for examples in doctest.DocTestFinder().find(value, name, module=False, globs=names):
        runner.run(examples)
    assert runner.failures == 0


def test_type_checkers_see_the_same_names():
    source = inspect.getsource(pf)
    assert all(f"import {name} as {name}\n" in source for name in pf.__all__)
    assert source.count("    from pixfeed.") == len(pf.__all__)

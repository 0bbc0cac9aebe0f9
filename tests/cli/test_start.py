import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys
import fastmine
from fastmine.cli import run
sys.argv[1:] = ["models", "{model}"]
try:
    run()
finally:
    atexit.register(print, "clean")
    fastmine.compare, fastmine.AdaBoostClassifier
    slow = ("sklearn.base", "sklearn.metrics", "scipy.stats.distributions", "numpy.f2py.rules")
    print(*(name in sys.modules for name in slow), end=" ")
    import numpy, scipy.stats
    from scipy.stats._distn_infrastructure import rv_frozen
    from scipy.stats import rankdata
    assert isinstance(scipy.stats.norm(), rv_frozen)  # a submodule that is imported first runs only once
    numpy.testing.assert_equal(1, 1)
    print(scipy.stats.norm.cdf(0), rankdata([5, 3]))
"""


@pytest.mark.parametrize(("model", "code"), [("forest", 0), ("unheard-of", 2)])
def test_the_program_imports_slow_modules_only_when_they_are_used_and_ends_in_order(model, code):
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(model=model)], capture_output=True, text=True)
    assert done.stdout.endswith("True False False False 0.5 [2. 1.]\nclean\n")
    assert done.returncode == code

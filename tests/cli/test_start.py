import subprocess
import sys

PROGRAM = """
import sys
from fastmine.cli import run
sys.argv[1:] = ["models", "tree"]
try:
    run()
except SystemExit:
    print("sklearn.base" in sys.modules, "scipy.stats.distributions" in sys.modules, end=" ")
import scipy.stats
from scipy.stats import rankdata
print(scipy.stats.norm.cdf(0), rankdata([5, 3]))
"""


def test_the_program_imports_scipy_stats_only_when_it_is_used():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).endswith("True False 0.5 [2. 1.]\n")

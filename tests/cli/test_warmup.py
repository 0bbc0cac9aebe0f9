"""Run as a program, this file warms up, goes on to other work, and prints what the warm-up has missed."""

import gc
import importlib
import pkgutil
import subprocess
import sys
import warnings

import numpy as np
from numba.core.dispatcher import Dispatcher
from sklearn.base import is_regressor

import fastmine
import fastmine_kernels
from fastmine.cli import warmup
from fastmine_kernels.runtime.compiler import KernelCompiler, RolledCompiler

BRIEF = {"n_estimators": 2, "generations": 1, "population_size": 6, "n_steps": 9, "max_rules": 2}
APART = {"BayesianNetwork", "CurveRegression"}  # they take other tables
NOT_FROM_PYTHON = ("prediction._walk", "._sum_squares", "sorting.partition_into")


def test_the_warm_up_leaves_nothing_to_compile():
    assert subprocess.check_output([sys.executable, __file__], text=True) == ""


def tables():
    """With missing values and many categories, narrow and in float32, and wide."""
    rng = np.random.default_rng(0)
    frame = fastmine.datasets.make_agrawal(400, random_state=0)[0].assign(town=rng.integers(0, 300, 400).astype(str))
    yield frame.mask(rng.random(frame.shape) < 0.1)
    yield np.asfortranarray(rng.random((200, 2), np.float32))
    yield rng.integers(0, 9, (100, 70))


def use_every_estimator():
    estimators = [getattr(fastmine, name) for name in fastmine.__all__]
    for estimator in (each for each in estimators if hasattr(each, "get_params") and each.__name__ not in APART):
        model = estimator()
        model.set_params(**{name: value for name, value in BRIEF.items() if name in model.get_params()})
        for n_classes, X in enumerate(tables(), 2):
            y = np.arange(len(X)) / 3 if is_regressor(model) else np.arange(len(X)) % n_classes
            model.fit(X, y)
            for method in {"predict", "predict_proba", "transform", "kneighbors"} & set(dir(model)):
                getattr(model, method)(X)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for module in pkgutil.walk_packages(fastmine_kernels.__path__, "fastmine_kernels."):
        importlib.import_module(module.name)
    dispatchers = [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]
    kernels = [each for each in dispatchers if each._compiler.pipeline_class in (KernelCompiler, RolledCompiler)]
    assert len(kernels) > 100
    for family in warmup.FAMILIES:
        warmup.warm(family)
    ready = [len(kernel.signatures) for kernel in kernels]
    use_every_estimator()
    for kernel, n_ready in zip(kernels, ready, strict=True):
        name = f"{kernel.__module__}.{kernel.__name__}"
        if len(kernel.signatures) > n_ready or not (n_ready or name.endswith(NOT_FROM_PYTHON)):
            print(name, kernel.signatures[n_ready:])

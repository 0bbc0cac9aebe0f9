"""The genetic algorithm and the learners built on it. An answer is a median over ten seeds, unless said."""

import array
import itertools
import random

import joblib
import numba
import numpy as np
import pytest
from sklearn.datasets import make_friedman1

import fastmine
from bench import kept, workloads

SEEDS = range(10)
SIZE, GENERATIONS, WIDTH = 200, 500, 30
SHIFT = np.random.default_rng(0).uniform(-0.4, 0.4, WIDTH)  # of the optimum, as a share of the reach
WEIGHTS, VALUES = np.random.default_rng(0).integers(1, 100, (2, 1000))
CAPACITY = int(WEIGHTS.sum()) // 2


@numba.njit
def rastrigin(x):
    total = 10.0 * len(x)
    for value in x:
        total += value * value - 10 * np.cos(2 * np.pi * value)
    return total


@numba.njit
def ackley(x):
    z = x - 32.768 * SHIFT
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(z * z))) - np.exp(np.mean(np.cos(2 * np.pi * z)))


@numba.njit
def griewank(x):
    z = x - 600 * SHIFT
    return 1 + np.sum(z * z) / 4000 - np.prod(np.cos(z / np.sqrt(np.arange(1, len(z) + 1))))


@numba.njit
def rosenbrock(x):
    z = x - 5 * SHIFT + 1
    return np.sum(100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2)


@numba.njit
def schwefel(x):
    z = (x - 500 * SHIFT + 500) % 1000 - 500  # wrapped, since beyond 500 the function falls further
    return 418.9828872724339 * len(z) - np.sum(z * np.sin(np.sqrt(np.abs(z))))


@numba.njit
def onemax(bits):
    return bits.sum()


@numba.njit
def knapsack(bits):
    weight = value = 0
    for item in range(len(bits)):
        weight += bits[item] * WEIGHTS[item]
        value += bits[item] * VALUES[item]
    return value if weight <= CAPACITY else CAPACITY - weight


REACH = {rastrigin: 5.12, ackley: 32.768, griewank: 600.0, rosenbrock: 5.0, schwefel: 500.0}


def by_fastmine(function, seed):
    bounds = [(-REACH[function], REACH[function])] * WIDTH
    return fastmine.genetic.minimize(
        function, bounds, population_size=SIZE, generations=GENERATIONS, random_state=seed
    ).fun


def by_pygmo(function, seed):
    pygmo = pytest.importorskip("pygmo")

    class Problem:
        def fitness(self, x):
            return [function(x)]

        def get_bounds(self):
            return [-REACH[function]] * WIDTH, [REACH[function]] * WIDTH

    problem = pygmo.rastrigin(WIDTH) if function is rastrigin else Problem()  # its own is compiled in
    algorithm = pygmo.algorithm(pygmo.sga(gen=GENERATIONS, seed=seed))
    return algorithm.evolve(pygmo.population(problem, SIZE, seed=seed)).champion_f[0]


def by_pymoo(function, seed):
    pytest.importorskip("pymoo")
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    class Batch(Problem):
        def _evaluate(self, X, out, *_, **__):
            out["F"] = np.array([function(x) for x in X])

    problem = Batch(n_var=WIDTH, n_obj=1, xl=-REACH[function], xu=REACH[function])
    return minimize(problem, GA(pop_size=SIZE), ("n_gen", GENERATIONS + 1), seed=seed).F[0]  # it counts the first


SOLVERS = {"pygmo": by_pygmo, "pymoo": by_pymoo, "fastmine": by_fastmine}


def over_seeds(measure, solve):
    """Times a seed at a time, and gives the median answer of the seeds."""
    seeds, answers = itertools.cycle(SEEDS), {}

    def solve_next():
        seed = next(seeds)
        answers[seed] = solve(seed)

    measure(solve_next)
    return float(np.median([answers[seed] if seed in answers else solve(seed) for seed in SEEDS]))


@pytest.mark.table("genetic-quality", packages=("pygmo", "pymoo"), against={})
@pytest.mark.parametrize("contestant", SOLVERS)
@pytest.mark.parametrize("workload", [function.__name__ for function in REACH])
def test_quality(measure, workload, contestant):
    def solve():
        return float(np.median([SOLVERS[contestant](globals()[workload], seed) for seed in SEEDS]))

    name = f"{workload} {WIDTH}, {SIZE} x {GENERATIONS}, {len(SEEDS)} seeds"
    objective = solve() if contestant == "fastmine" else kept.answer(contestant, name, solve)
    measure.answer(objective=objective)
    assert objective > -1e-9


@pytest.mark.table("genetic-speed", packages=("pygmo", "pymoo"), against={"pygmo": ["pygmo"], "pymoo": ["pymoo"]})
@pytest.mark.parametrize("contestant", SOLVERS)
def test_rastrigin(measure, contestant):
    """Rastrigin 30, 200 x 500."""
    rastrigin(SHIFT)
    seeds = itertools.cycle(SEEDS)
    assert measure(lambda: SOLVERS[contestant](rastrigin, next(seeds))) < 1


def bits_by_deap(function, generations, seed):
    """`eaSimple` with every child crossed and mutated, as ours are, on DEAP's fastest kind of genome."""
    pytest.importorskip("deap")
    from deap import algorithms, base, creator, tools

    if not hasattr(creator, "String"):
        creator.create("Greatest", base.Fitness, weights=(1.0,))
        creator.create("String", array.array, typecode="b", fitness=creator.Greatest)
    random.seed(seed)
    toolbox, champion = base.Toolbox(), tools.HallOfFame(1)
    toolbox.register("evaluate", lambda string: (function(np.frombuffer(string, bool)),))
    toolbox.register("mate", tools.cxTwoPoint)
    toolbox.register("mutate", tools.mutFlipBit, indpb=0.001)
    toolbox.register("select", tools.selTournament, tournsize=3)
    population = [creator.String(random.choices((0, 1), k=1000)) for _ in range(SIZE)]
    algorithms.eaSimple(population, toolbox, 1.0, 1.0, generations, halloffame=champion, verbose=False)
    return champion[0].fitness.values[0]


def bits_by_fastmine(function, generations, seed):
    genetic = fastmine.genetic
    algorithm = genetic.GeneticAlgorithm(
        genetic.Bits(1000), population_size=SIZE, generations=generations, random_state=seed
    )
    return algorithm.maximize(function).fun


@pytest.mark.table("genetic-bits", packages=("deap",))
@pytest.mark.parametrize("contestant", ["DEAP", "fastmine"])
@pytest.mark.parametrize("workload", ["onemax", "knapsack"])
def test_bits(measure, workload, contestant):
    function = globals()[workload]
    function(np.zeros(1000, bool))
    if contestant == "DEAP":
        best = measure(lambda: bits_by_deap(function, 200, 0))
    else:
        best = over_seeds(measure, lambda seed: bits_by_fastmine(function, 200, seed))
        assert best >= (measure.of("DEAP") or {"best": 0})["best"]
    measure.answer(best=int(best))


@pytest.mark.table("genetic-overhead")
@pytest.mark.parametrize("population", ["population 50", "population 200"])
def test_overhead(measure, population):
    size = int(population.split()[1])
    result = measure(lambda: fastmine.genetic.minimize(len, [(0, 1)] * WIDTH, population_size=size, generations=500))
    measure.answer(microseconds_per_evaluation=1e6 * measure.result["seconds"] / result.nfev)


@pytest.mark.table("genetic-rules", against={})
@pytest.mark.parametrize("contestant", ["C4.5", "fastmine"])
def test_rule_list(measure, shrink, contestant):
    """adult."""
    data = workloads.adult(shrink)
    if contestant == "C4.5":
        tree = measure(lambda: fastmine.C45Classifier().fit(data.X, data.y))
        measure.answer(**data.score(tree.predict(data.X_test)), rules=tree.get_n_leaves())
        return
    models = {}

    def fit(seed):
        models[seed] = fastmine.GeneticRuleClassifier(random_state=seed).fit(data.X, data.y)
        return models[seed].n_rules_

    rules = over_seeds(measure, fit)
    accuracy = np.median([model.score(data.X_test, data.y_test) for model in models.values()])
    measure.answer(accuracy=float(accuracy), rules=rules)


def formula_finder(contestant, seed):
    """1,000 programs for 20 generations, over the same functions where the library has them."""
    if contestant == "gplearn":
        functions = ("add", "sub", "mul", "div", "sqrt", "sin", "cos")
        peer = pytest.importorskip("gplearn.genetic").SymbolicRegressor
        return peer(population_size=1000, generations=20, function_set=functions, n_jobs=-1, random_state=seed)
    if contestant == "Operon":
        symbols = "add,sub,mul,div,square,sqrt,sin,cos,constant,variable"
        peer = pytest.importorskip("pyoperon.sklearn").SymbolicRegressor
        return peer(allowed_symbols=symbols, generations=20, n_threads=joblib.cpu_count(), random_state=seed)
    return fastmine.SymbolicRegressor(generations=20, random_state=seed)


@pytest.mark.table(
    "genetic-formulas", packages=("gplearn", "pyoperon"), against={"gplearn": ["gplearn"], "Operon": ["Operon"]}
)
@pytest.mark.parametrize("contestant", ["gplearn", "Operon", "fastmine"])
def test_formulas(measure, shrink, contestant):
    """Friedman 1, 5k x 10."""
    data = workloads.split(*make_friedman1(10_000, noise=1.0, random_state=0), 5000, shrink)

    def fit(seed):
        model = formula_finder(contestant, seed).fit(np.asfortranarray(data.X), data.y)
        return data.score(model.predict(np.asfortranarray(data.X_test)))["R²"]

    measure.answer(**{"R²": measure(lambda: fit(0)) if contestant == "gplearn" else over_seeds(measure, fit)})

"""BIF files that go to and come from other programs."""

import re

import numpy as np
import pytest

from fastmine import BayesianNetwork

UNQUOTED = {
    "net load (kW)": ["very low", "very high", "property owner"],
    "band": ["(0-5]", "(5-9]", "[9+)"],
    "cut": ["(0, 5]", "(5, 9.5]"],
    "pay": ["1,000", "<=50K"],
    "site": ["a;b", "http://example.org"],
    "height": ["5'10\"", "a|b", "{x}"],
    "only": ["just one"],
}
AWKWARD = {
    "a": ["very low", "very_low", "very  low", "<=50K", ">50K", "0.5", "-0.5", "1e5", "-1", "007", "table", ""],
    "A": ["é", "e", "東", "西", " a=b; ", '"%20\\', "x//y\n"],
    "default.payment": ["impossible"],
    "1": ["no", "yes"],
    "type": ["1-2", "3+"],
}


def network_of(states):
    """Each variable has the two before it as parents."""
    names, random = list(states), np.random.default_rng(0)
    parents = {name: names[max(0, at - 2) : at] for at, name in enumerate(names)}
    tables = {
        name: random.dirichlet(np.ones(len(states[name])), [len(states[parent]) for parent in given])
        for name, given in parents.items()
    }
    return BayesianNetwork(states, [(parent, name) for name in names for parent in parents[name]], tables)


def assert_same(found, expected):
    assert (found.states, set(found.edges)) == (expected.states, set(expected.edges))
    for name, table in expected.tables.items():
        np.testing.assert_allclose(found.tables[name], table, rtol=1e-15)


def test_names_without_quotes_are_read(tmp_path):
    network, text = network_of(UNQUOTED), "network unknown {\n}\n"
    for name, states in UNQUOTED.items():
        text += f"variable {name} {{\n    type discrete [ {len(states)} ] {{ {', '.join(states)} }};\n}}\n"
    for name, parents in network.parents.items():
        text += f"probability ( {name}{' | ' if parents else ''}{', '.join(parents)} ) {{\n"
        table = network.tables[name]
        for case in np.ndindex(table.shape[:-1]):
            states = ", ".join(UNQUOTED[parent][state] for parent, state in zip(parents, case, strict=True))
            text += f"    {f'( {states} )' if parents else 'table'} {', '.join(map(str, table[case]))};\n"
        text += "\n}\n"
    (tmp_path / "n.bif").write_text(text)
    assert_same(BayesianNetwork.read_bif(tmp_path / "n.bif"), network)


def test_probabilities_may_come_first_and_hold_comments(tmp_path):
    text = "probability ( a ) { table 0.25 /* ; } */ 0.75; } variable a { type discrete [2] { no yes }; }"
    (tmp_path / "n.bif").write_text(text)
    assert BayesianNetwork.read_bif(tmp_path / "n.bif").tables["a"].tolist() == [0.25, 0.75]


@pytest.mark.parametrize("states", [UNQUOTED, AWKWARD])
def test_any_names_come_back(tmp_path, states):
    network_of(states).write_bif(tmp_path / "n.bif")
    assert_same(BayesianNetwork.read_bif(tmp_path / "n.bif"), network_of(states))


def test_other_programs_see_identifiers(tmp_path):
    network_of(AWKWARD).write_bif(tmp_path / "n.bif")
    text = (tmp_path / "n.bif").read_text("ascii")
    assert re.findall(r"variable (.*) \{", text) == ["a", "A_2", "default_.payment", "_1", "_type"]
    assert "{ very_low_2, very_low, very_low_3, le_50K, gt_50K, _0.5, _-0.5, _1e5, -1, 007, _table, _ }" in text


@pytest.mark.parametrize("states", [UNQUOTED, AWKWARD])
def test_pyagrum_loads_the_same_tables(tmp_path, states):
    pyagrum = pytest.importorskip("pyagrum")
    network = network_of(states)
    network.write_bif(tmp_path / "n.bif")
    loaded = pyagrum.loadBN(str(tmp_path / "n.bif"))
    first_states = loaded.completeInstantiation()
    expected = np.prod([table.flat[0] for table in network.tables.values()])
    assert loaded.jointProbability(first_states) == pytest.approx(expected, rel=1e-5)

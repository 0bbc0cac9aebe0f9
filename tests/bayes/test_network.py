"""Building, naming, files and drawings."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmine
from fastmine import BayesianNetwork

TWO = {"a": ["no", "yes"], "b": ["no", "yes"]}
BIF = """network "n" { property url = http://example.org; }
variable a { type discrete [ 2 ] { no, yes }; }  // a comment
variable b { type discrete [ 3 ] { <5, x/y, "p q" }; property "at (1; 2)"; }
probability ( a ) { table 0.25, 0.75; }
probability ( b | a ) { /* rows
   in any order */ (yes) 0.1, 0.2, 0.7;
  (no) 0.5, 0.25, 0.25;
}
"""


def same(first, second):
    tables = all(np.array_equal(table, second.tables[name]) for name, table in first.tables.items())
    return tables and (first.states, first.edges) == (second.states, second.edges)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TWO, [("a", "b"), ("b", "a")]), "cycle: 'a' -> 'b' -> 'a'"),
        ((TWO, [("a", "a")]), "cycle: 'a' -> 'a'"),
        ((TWO, [("a", "b")] * 2), "given twice"),
        ((TWO, [("a", "c")]), "names 'c'"),
        ((TWO, [("a", "b")], {"b": [[0.5, 0.5], [0.5, 0.49]]}), "'b' given a = 'yes' sum to 0.99"),
        ((TWO, [], {"b": [1.5, -0.5]}), "'b' include -0.5"),
        ((TWO, [], {"b": [np.nan, 1]}), "'b' sum to nan"),
        ((TWO, [("a", "b")], {"b": [0.5, 0.5]}), r"needs \(2, 2\), for 'a', 'b'"),
        (({"a": [1, 1]},), "same state twice"),
        (({"a": "xy"},), "must be a list"),
        (({"a": []},), "0 states"),
        (([("a", "b")],), "the second the arcs"),
        ((TWO, [], {"b": pd.Series([0.9, 0.1])}), "read by its labels"),
        ((TWO, [], {"b": pd.Series([0.9, 0.1], ["no", "no"])}), "read by its labels"),
        (({str(i): [0, 1] for i in range(70)}, [(str(i), "69") for i in range(69)]), "With that of '69'"),
    ],
)
def test_mistakes_are_placed(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BayesianNetwork(*arguments)


def test_unknown_names_are_placed():
    network = BayesianNetwork({"weather": ["sun", "rain"], "b": [0, 1]})
    with pytest.raises(ValueError, match="Did you mean 'weather'"):
        network.query("wether")
    with pytest.raises(ValueError, match="'weather' has no state 'snow'"):
        network.query("b", {"weather": "snow"})
    with pytest.raises(ValueError, match="gives 'weather' two states"):
        network.query("b", {"weather": "sun", "Weather": "rain"})
    with pytest.raises(ValueError, match="'weather' holds 'snow' in row 1"):
        network.query_many("b", pd.DataFrame({"weather": ["sun", "snow"]}))
    with pytest.raises(ValueError, match="'wether' is not a variable"):
        network.fit(pd.DataFrame({"wether": ["sun"], "b": [0]}))
    with pytest.raises(ValueError, match="No column is a variable"):
        network.log_likelihood(pd.DataFrame({"x": [0]}))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_states_survive_a_trip_through_text(library):
    states, tables = {"Wet": ["TRUE", "FALSE"], "n": ["1", "2"]}, {"n": [[0.9, 0.1], [0.3, 0.7]]}
    frame = library({"id": [7, 8, 9], "n": [1.0, None, 2.0], "wet": [None, False, None]})
    network = BayesianNetwork(states, [("Wet", "n")], tables)
    assert network.query_many("Wet", frame)["TRUE"].tolist() == pytest.approx([0.75, 0.5, 0.125])
    assert network.query_many("n", frame)["1"].tolist() == pytest.approx([0.6, 0.3, 0.6])


def test_results_keep_the_index_and_share_nothing(pair):
    assert pair.query_many("A", pd.DataFrame({"B": [0, 1]}, index=["p", "q"])).index.tolist() == ["p", "q"]
    pair.query("A").index.name = "changed"
    assert pair.query("A").index.name is None
    assert pair.table("B").loc[1, 1] == 0.8
    with pytest.raises(ValueError, match="read-only"):
        pair.tables["A"][0] = 1


@pytest.mark.parametrize("name", ["n.bif", "n.bif.gz"])
def test_files_keep_every_bit(alarm, tmp_path, name):
    odd = {'say "hi"\\': ["", "a b", "property", "x//y", "(,)"], "property": ["é\r\n", "/*"]}
    for network in (alarm, BayesianNetwork(odd, [tuple(odd)])):
        network.write_bif(tmp_path / name)
        fastmine.save(network, tmp_path / "n.fm")
        assert same(network, BayesianNetwork.read_bif(tmp_path / name))
        assert same(network, fastmine.load(tmp_path / "n.fm"))
        assert same(network, pickle.loads(pickle.dumps(network)))


def test_a_fit_is_saved_with_its_figures(pair, tmp_path):
    fastmine.save(pair.fit(pair.sample(50, 0), "gaussian"), tmp_path / "n.fm")
    assert fastmine.load(tmp_path / "n.fm").log_evidence_ == pair.log_evidence_


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        "\ufeff" + BIF.replace("\n", "\r\n"),
        BIF.replace("(no)", "default"),
        BIF[: BIF.index("probability ( b")] + 'probability ( "b" "a" ) { table .5 .1 .25 .2 .25 7e-1; }',
    ],
)
def test_dialects_of_bif(tmp_path, text):
    (tmp_path / "n.bif").write_bytes(text.encode())
    network = BayesianNetwork.read_bif(tmp_path / "n.bif")
    assert network.states["b"] == ["<5", "x/y", "p q"]
    assert network.tables["b"].tolist() == [[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[ 3 ]", "[ 4 ]", "line 3: 'b' declares 4 states and lists 3"),
        ("(yes)", "(maybe)", "line 6: 'a' has no state 'maybe'"),
        ("(yes)", "(no)", "line 7: a row of 'b' is given twice"),
        ("0.7;", "0.7", "line 7: expected a probability of 'b', or ';'"),
        ("0.2, 0.7", "0.9", "line 6: expected 3 probabilities"),
        ("0.2, 0.7", "0.2, 0.6", "'b' given a = 'yes' sum to 0.9"),
        ("(no) 0.5, 0.25, 0.25;", "", r"line 8: 'b' has no row for \(no\)"),
        ("b | a", "b | c", "line 5: the variable 'c' is not declared"),
        ("probability ( a ) { table 0.25, 0.75; }", "", "no probability block for 'a'"),
        ("variable b", "variable a", "line 3: the variable 'a' is declared twice"),
    ],
)
def test_faults_in_bif_are_placed(tmp_path, old, new, message):
    (tmp_path / "n.bif").write_text(BIF.replace(old, new))
    with pytest.raises(ValueError, match=message):
        BayesianNetwork.read_bif(tmp_path / "n.bif")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(len(BIF) - 1):
        (tmp_path / "n.bif").write_text(BIF[:length])
        with pytest.raises(ValueError, match=r"n\.bif"):
            BayesianNetwork.read_bif(tmp_path / "n.bif")


def test_names_stay_text_in_a_drawing():
    name = '"]; x -> y \\N &lt;'
    lines = BayesianNetwork({name: [0], "b": [0]}, [(name, "b")]).to_dot().splitlines()
    assert lines[1:4] == [r'  0 [label="\"]; x -> y \\N &amp;lt;"];', '  1 [label="b"];', "  0 -> 1;"]


def test_labelled_tables_are_read_by_their_labels(alarm):
    shuffled = {name: alarm.table(name).iloc[::-1, ::-1] for name in alarm.variables}
    shuffled["CATECHOL"] = shuffled["CATECHOL"].swaplevel()
    shuffled["HR"] = shuffled["HR"].T
    assert same(alarm, BayesianNetwork(alarm.states, alarm.edges, shuffled))
    frame = pd.DataFrame({"a": ["yes"] * 3 + ["no"], "b": ["no", "no", "yes", "yes"]})
    tables = {"a": frame["a"].value_counts(normalize=True), "b": pd.crosstab(frame["a"], frame["b"], normalize="index")}
    assert same(BayesianNetwork(TWO, [("a", "b")], tables), BayesianNetwork(TWO, [("a", "b")]).fit(frame, "mle"))
    fitted = BayesianNetwork(TWO).fit(frame, prior={"a": pd.Series({"yes": 0, "no": 2})})
    assert fitted.tables["a"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("build", [BayesianNetwork.learn, lambda rows: BayesianNetwork(rows, [("a", "b")]).fit(rows)])
def test_a_network_from_rows_answers_for_combinations_and_states_that_they_lacked(build, tmp_path):
    rows = pd.DataFrame({"a": list("xy") * 30, "b": list("pq") * 30, "c": list("uv") * 30})
    new = pd.DataFrame({"a": "x", "b": ["q", "new", None], "c": "u"})
    fastmine.save(build(rows), tmp_path / "network")
    network = fastmine.load(tmp_path / "network")
    assert np.isfinite(network.log_likelihood(new))
    posteriors = network.query_many("c", new).to_numpy()
    assert (posteriors > 0).all()
    assert posteriors[1].tolist() == posteriors[2].tolist()
    with pytest.raises(ValueError, match="none of its states"):
        network.fit(new)

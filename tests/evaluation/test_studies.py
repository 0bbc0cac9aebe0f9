import io
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score, make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

import fastmine as fm
from fastmine.evaluation import ranks
from fastmine.evaluation.study import SavedComparison, Study


def study_of(scores, baseline=0.5, names=None):
    """From a (models, data sets) array of accuracies."""
    names = [*(names or map(str, range(len(scores)))), "baseline"]

    def comparison(own):
        lines = [
            {"model": name, "preparation": None, "error": "", "scores": {"accuracy": {"estimate": score}}}
            for name, score in zip(names, [*own, baseline], strict=True)
        ]
        return SavedComparison({"task": "classification", "level": 0.95, "models": lines}, "accuracy")

    return Study({f"set {n}": comparison(own) for n, own in enumerate(scores.T)}, "baseline", ["accuracy"])


def graded(seed, decimals=12):
    random = np.random.default_rng(seed)
    return (random.uniform(0.6, 0.7, (5, 12)) + np.linspace(0.1, 0, 5)[:, None]).round(decimals)


def two_classes(seed, n_rows=80, share=0.5):
    random = np.random.default_rng(seed)
    y = np.where(np.arange(n_rows) < share * n_rows, "yes", "no")
    return (y == "yes")[:, None] + random.normal(size=(n_rows, 2)), y


@pytest.mark.parametrize("decimals", [12, 2])
def test_friedman_is_scipys_in_iman_and_davenports_form(decimals):
    scores = graded(0, decimals)
    found, chi_squared = study_of(scores).friedman, stats.friedmanchisquare(*scores).statistic
    f = 11 * chi_squared / (12 * 4 - chi_squared)
    assert found.df == (4, 44)
    assert (found.chi_squared, found.f, found.p_value) == pytest.approx((chi_squared, f, stats.f.sf(f, 4, 44)))


def test_perfect_agreement_gets_its_exact_chance():
    assert study_of(np.tile([[0.9], [0.8], [0.7]], 3)).friedman.p_value == pytest.approx(1 / 36)


@pytest.mark.parametrize(("n_sets", "most"), [(7, 4), (20, 10**6), (70, 9)])
def test_wilcoxon_is_scipys(n_sets, most):
    first, second = np.random.default_rng(1).integers(most, size=(2, n_sets)).astype(float)
    found = min(ranks.wilcoxon(first, second, False), ranks.wilcoxon(second, first, False))
    assert found == pytest.approx(stats.wilcoxon(first, second).pvalue)


def test_post_hoc_tests_are_those_of_scikit_posthocs():
    posthocs = pytest.importorskip("scikit_posthocs")
    study = study_of(graded(2))
    scores = study.scores.drop("baseline").to_numpy()
    expected = posthocs.posthoc_nemenyi_friedman(scores.T)
    assert study.p_values("nemenyi").to_numpy() == pytest.approx(expected.to_numpy())
    expected = posthocs.posthoc_wilcoxon(scores.tolist(), p_adjust="holm")
    assert study.p_values("holm").to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("offsets", [[0] * 5, [0, 0, 0, -9], [0, 0, -9, -9, -18, -18]])
def test_equal_models_are_seldom_told_apart(offsets):
    random, offsets, n_trials, alarms = np.random.default_rng(3), np.array(offsets), 100, np.zeros(2)
    for _ in range(n_trials):
        scores = random.normal(size=(len(offsets), 10)) + offsets[:, None]
        order = ranks.rank(scores).mean(axis=1).argsort()
        are_equal = offsets[order] == offsets[order, None]
        alarms[0] += (ranks.against_best(scores[order], False)[are_equal[0]] < 0.05).any()
        alarms[1] += (ranks.all_pairs(scores[order], False, "stepwise")[are_equal] < 0.05).any()
    assert alarms.max() <= 9  # at most 5 are expected


def test_ten_data_sets_can_show_the_best_of_many_models():
    scores = np.random.default_rng(0).uniform(0.6, 0.8, (12, 10))
    scores[0] = 0.9
    study = study_of(scores)
    assert study.table["verdict"].tolist() == ["best"] + ["worse"] * 12
    assert (study.p_values()["0"].drop("0") < 0.05).all()
    assert (study.p_values("holm") > 0.05).all(axis=None)
    assert study_of(np.ones((3, 10))).table["verdict"].tolist() == ["best"] * 3 + ["worse"]


def test_the_baseline_moves_no_rank_and_no_p_value():
    low, middle, high = (study_of(graded(4), baseline) for baseline in (0.1, 0.7, 1.0))
    for other in (middle, high):
        pd.testing.assert_frame_equal(low.table.drop("baseline"), other.table.drop("baseline"))
        assert (other.friedman, other.p_values().equals(low.p_values())) == (low.friedman, True)
    assert low.table["mean_rank"].sum() == pytest.approx(15)
    assert [one.table["verdict"]["baseline"] for one in (low, high)] == ["worse", "not shown worse"]


def test_many_models_do_not_shield_the_baseline():
    assert study_of(graded(4)[:, :6], 0.1).table["verdict"]["baseline"] == "worse"
    trials = np.random.default_rng(0).normal(size=(400, 6, 10))
    ordered = ((one[ranks.rank(one[:-1]).mean(axis=1).argsort()], one[-1]) for one in trials)
    assert sum(ranks.against_baseline(*one, False) < 0.05 for one in ordered) <= 28  # at most 20 are expected


def test_wins_ties_and_losses():
    study = study_of(np.array([[0.9, 0.1 + 0.2, 0.8, 0.6], [0.8, 0.3, 0.7, 0.7]]))
    assert study.wins_ties_losses().to_numpy().tolist() == [[2, 1, 1], [3, 0, 1]]
    assert study.wins_ties_losses("1").loc["0"].tolist() == [1, 1, 2]
    assert "at least 6 data sets" in study.summary()
    with pytest.raises(ValueError, match="model must be"):
        study.wins_ties_losses("nobody")


def test_names_stay_text_in_tables():
    study = study_of(np.array([[0.9, 0.7], [0.8, 0.6]]), names=["a_b & 5% \\input{x}", "=1+1 | *c*"])
    latex, markdown = study.to_latex(2).splitlines(), study.to_markdown(2).splitlines()
    assert latex[2].startswith(r"data set & a\_b \& 5\% \textbackslash{}input\{x\} & =1+1 \textbar{} {*}c{*} &")
    assert latex[4:8] == [
        r"set 0 & \textbf{0.90} & 0.80 & 0.50 \\",
        r"set 1 & \textbf{0.70} & 0.60 & 0.50 \\",
        r"\midrule",
        r"mean rank & 1.00 & 2.00 &  \\",
    ]
    assert (r"=1+1 \| \*c\*" in markdown[0], markdown[2]) == (True, "| set 0 | **0.90** | 0.80 | 0.50 |")
    read = pd.read_csv(io.StringIO(study.to_csv()), index_col=0)
    assert (read.columns[1], read.to_numpy().tolist()) == ("'=1+1 | *c*", study.scores.T.to_numpy().tolist())


@pytest.mark.parametrize("test", ranks.POST_HOC_TESTS)
def test_the_diagram_joins_only_models_that_are_not_told_apart(test):
    study = study_of(graded(5))
    bars = [line.get_xdata() for line in study.plot(test=test).axes[0].lines if line.get_gid() == "bar"]
    means, p_values = study.table["mean_rank"].dropna(), study.p_values(test)
    joined = {pair for low, high in bars for pair in itertools.combinations(means.index[means.between(low, high)], 2)}
    assert 0 < len(joined) < 10
    assert all(p_values.loc[pair] >= 0.05 for pair in joined)
    assert all(pair in joined for pair in itertools.pairwise(means.index) if p_values.loc[pair] >= 0.05)


@pytest.fixture(scope="module")
def study():
    models = {"bayes": GaussianNB(), "smooth": GaussianNB(var_smoothing=9), "svm": LinearSVC(), "bad": LinearSVC(C=-1)}
    data_sets = {f"set {seed}": two_classes(seed) for seed in range(2)}
    return fm.compare(models, data_sets, folds=3, scoring=["accuracy", "AUC", "f1_macro"])


def test_one_run_gives_what_a_run_for_each_measure_would(study):
    for measure in ("AUC", "f1_macro", "Brier"):
        ours = study.rank_by(measure).comparisons["set 1"].evaluations["bayes"]
        alone = fm.evaluate(GaussianNB(), *two_classes(1), 3, scoring=measure)
        assert ours.scores.loc[ours.scoring].tolist() == alone.scores.loc[measure].tolist()
        assert study.measures.loc[("set 1", "bayes"), measure] == ours.score
    assert study.scoring == study.comparisons["set 1"].evaluations["bayes"].scoring == "accuracy"
    assert set(study.rank_by("brier").errors) == {"svm", "bad"}
    assert study.comparisons["set 0"].to_csv().startswith("model,accuracy,AUC,f1_macro\n")
    with pytest.raises(ValueError, match="The run has no 'RMSE'"):
        study.rank_by("RMSE")


def test_scorers_take_their_names_from_a_dict():
    scoring = {"macro": make_scorer(f1_score, average="macro"), "same": "f1_macro"}
    found = fm.evaluate(GaussianNB(), *two_classes(0, 12), "loo", scoring=scoring)
    assert found.score == found.scores["estimate"]["same"] == found.scores["estimate"]["macro"]
    for wrong in ([], ["AUC", "auc"], {"error": "f1_macro"}, {"mine": "error"}):
        with pytest.raises(ValueError, match="score"):
            fm.evaluate(GaussianNB(), *two_classes(0), scoring=wrong)


def test_the_summary_comes_first(study):
    first, rest = repr(study).split("set 0: Stratified")
    assert first.startswith("Over 2 data sets, by accuracy")
    assert all(part in first for part in ("by AUC", "by f1_macro", "Iman and Davenport", "bad failed. On set 0"))
    assert "set 1: Stratified" in rest


def test_a_saved_study_gives_the_same_tables(study, tmp_path):
    study.save(tmp_path / "study.json")
    for loaded in (fm.load_study(tmp_path / "study.json"), pickle.loads(pickle.dumps(study))):
        assert (loaded.summary(), loaded.to_dict()) == (study.summary(), study.to_dict())
        assert loaded.rank_by("log_loss").to_csv() == study.rank_by("log_loss").to_csv()
        assert "Friedman" in loaded._repr_html_()
    for content in ("", "[]", json.dumps(study.to_dict() | {"data_sets": {}})):
        (tmp_path / "study.json").write_text(content)
        with pytest.raises(ValueError, match="is no study"):
            fm.load_study(tmp_path / "study.json")


def test_one_rare_class_sets_the_measure_for_all():
    even, rare, three = two_classes(0), two_classes(1, share=0.1), (two_classes(2)[0], np.arange(80) % 3)
    for data_sets, measure in (([rare, even], "AUC"), ([three, rare], "balanced_accuracy")):
        study = fm.compare([GaussianNB()], data_sets, folds=2)
        assert ({one.scoring for one in study.comparisons.values()}, study.errors) == ({measure}, {})
        assert f"Ranked by {measure}" in study.summary()


def test_a_study_in_which_every_model_fails():
    study = fm.compare([LinearSVC(C=-1)], [two_classes(0), two_classes(1)], folds=2)
    assert (study.best, study.friedman, study.p_values().empty) == (None, None, True)
    assert "n/a" in study.to_latex()
    assert "failed" in study.summary()

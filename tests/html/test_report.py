import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fastmine.cli import main
from fastmine.evaluation.scatter import against_actual
from fastmine.html.parts import frame_table

TARGET, YES = '<script>"还款"</script>', "<img src='x'> & yes"


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 80, 300), "income": rng.normal(size=300)})
    frame[TARGET] = np.where((frame["age"] + rng.normal(0, 9, 300) > 40) & (frame["income"] > -1), YES, "no")
    frame.to_parquet(path := tmp_path / "loans.parquet")
    return path


def compare(*arguments, code=0):
    result = CliRunner().invoke(main, ["compare", "--folds=3", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def body_of(path):
    return ElementTree.fromstring(re.search("<body>.*</body>", path.read_text("utf-8"), re.DOTALL)[0])


def texts(element, path):
    return ["".join(found.itertext()) for found in element.iterfind(path)]


def test_the_page_holds_the_ranking_the_errors_and_the_best_tree(table):
    page, models = table.with_suffix(".html"), ["-mknn", "-mtree:max_depth=1", "-mtree:max_depth=2", "-mknn:p=-1"]
    lines = json.loads(compare(table, "-t", TARGET, *models, "--json", "--report", page).stdout)["models"]
    body = body_of(page)
    assert texts(body, ".//h1") == [f"Predicting {TARGET} in loans.parquet"]
    ranking = [texts(row, "td")[1:3] for row in body.find(".//tbody")]
    assert ranking == [[line["model"], f"{line['score']:.4f}" if line["score"] else ""] for line in lines]
    assert any(text.startswith("knn:p=-1 failed. ParameterError") for text in texts(body, ".//p"))
    assert sum(map(int, texts(body.find(".//details[@open]"), ".//span[@class='shaded']"))) == 300

    card = body.find(".//div[@class='card']")
    assert "max_depth=2" in texts(card, "p")[0]
    assert texts(card, ".//summary/span[@class='rows']")[0] == "300"
    assert YES in texts(card, ".//details/div/details//span[@class='answer']")


def test_the_best_ensemble_gives_its_reasons(table):
    compare(table, "-t", TARGET, "-mforest:n_estimators=5", "--report", page := table.with_suffix(".html"))
    [reasons] = [found for found in body_of(page).iter("table") if "mean size" in texts(found, ".//th")]
    (name, _, lowered, _, raised), (other, *_) = (texts(row, "td") for row in reasons.find("tbody"))
    assert (name, other) == ("age", "income")
    assert float(raised.split(":")[0]) < 40 < float(lowered.split(":")[0])  # the second class is "no"


def test_the_page_asks_for_nothing_and_names_no_folder(table):
    table.with_name("other.parquet").write_bytes(table.read_bytes())
    compare(
        table,
        table.with_name("other.parquet"),
        "-t",
        "income",
        "-mlinear",
        "--report",
        page := table.with_suffix(".html"),
    )
    body, text = body_of(page), page.read_text("utf-8")
    assert len(body.findall(".//svg")) == 4
    assert not {"script", "img", "link", "iframe", "a"} & {element.tag for element in body.iter()}
    assert not re.search(r"url\(|@import|https?:", text)
    assert str(table.parent) not in text


def test_a_failure_leaves_the_old_page(table):
    (page := table.with_suffix(".html")).write_text("old")
    compare(table, "-t", TARGET, "-mtree:max_depth=-1", "--report", page, code=1)
    assert page.read_text() == "old"
    assert "must end in .html" in compare(table, "-t", TARGET, "--report", table, code=2).output


def test_the_scatter_puts_actual_values_across_and_predictions_up():
    picture = ElementTree.fromstring(against_actual(np.array([0.0, 0, 48]), np.array([48.0, 48, np.nan])))
    assert [path.get("d") for path in picture.iterfind("path[@style][@d]")] == ["M0 2.5h5"]
    assert against_actual(np.ones(3), np.ones(3)) is None


def test_a_table_says_how_many_columns_it_leaves_out():
    assert "and 3 more columns" in frame_table(pd.DataFrame(np.ones((2, 23))))
    assert "more" not in frame_table(pd.DataFrame(np.ones((2, 20))))

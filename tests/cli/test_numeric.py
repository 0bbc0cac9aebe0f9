import pytest
from click.testing import CliRunner

from fastmine.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, line):
        (tmp_path / "data.csv").write_text(text)
        return CliRunner().invoke(main, line.split())

    return run


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("day,units\n2024-01-04,4\n2024-01-02,2\n2024-01-01,1\n", "", ["series,day,forecast", "units,2024-01-05,5.0"]),
        ("Year;units\n2003;3\n2002;2\n2001;1\n", "", ["series,Year,forecast", "units,2004,4.0"]),
        ("month,units\n2024-11,1\n2024-12,2\n", "", ["series,month,forecast", "units,2025-01-01,3.0"]),
        ("month,units\n202411,1\n202412,2\n202501,3\n", "", ["series,month,forecast", "units,2025-02,4.0"]),
        ("day,units\n20240130,1\n20240131,2\n", "", ["series,day,forecast", "units,2024-02-01,3.0"]),
        ("month,units\n11,1\n12,2\n1,3\n", "-t units", ["series,step,forecast", "units,1,4.0"]),
        ("when,v\nMar-24,3\nFeb-24,2\nJan-24,1\n", "", ["series,when,forecast", "v,2024-04-01,4.0"]),
        ("Fiscal Year,v,note\n2023,3,\n2022,2,\n2021,1,\n", "", ["series,Fiscal Year,forecast", "v,2024,4.0"]),
        ("year,month,v\n2024,2,3\n2024,1,2\n2023,12,1\n", "", ["series,month,forecast", "v,2024-03-01,4.0"]),
        ("Year,Month,v\n2024,Jan,2\n2023,Dec,1\n", "", ["series,Month,forecast", "v,2024-02-01,3.0"]),
        ("year,quarter,v\n2024,Q1,2\n2023,Q4,1\n", "", ["series,quarter,forecast", "v,2024Q2,3.0"]),
        ("year,month,day,v\n2024,2,1,2\n2024,1,31,1\n", "", ["series,day,forecast", "v,2024-02-02,3.0"]),
        ("s,week,v\nx,202401,2\nx,202352,1\n", "--by s", ["series,s,week,forecast", "v,x,2024-01-08,3.0"]),
        ("year,week,v\n2021,52,1\n2021,53,2\n2022,1,3\n", "-t v", ["series,step,forecast", "v,1,4.0"]),
        ("a,b\n1,2\n3,4\n5,9\n", "-t B -m average -p window=2", ["series,step,forecast", "b,1,6.5"]),
        ("s,t,v\nx,1,1\ny,1,5\nx,2,2\ny,2,3\n", "--by s", ["series,s,t,forecast", "v,x,3,3.0", "v,y,3,1.0"]),
    ],
)
def test_forecast(run, text, options, expected):
    result = run(text, f"forecast data.csv -m holt {options}")
    assert [line.rsplit(",", 2)[0] for line in result.stdout.splitlines()] == expected, result.output


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("day,v\n2024-01-01,1\n2024-01-01,2\n", "", "with --by"),
        ("year,shop,v\n2021,a,1\n2021,b,100\n2022,a,2\n2022,b,200\n", "-t v", "with --by"),
        ("s,t,v\nNORTH,1,1\nNorth,2,2\nNorth,3,3\n", "--by s", "both 'NORTH' and 'North'"),
        ("month,v\n45292,1\n45323,2\n45352,3\n", "", "spreadsheet"),
        ("a,v\nsoon,1\nlate,2\n", "--time a", "dates or whole numbers"),
        ("a,v\nx,1\ny,2\n", "-t a", "must hold numbers"),
        ("a,v\nx,1\ny,2\n", "--by a", "needs a column of times"),
        ("a,v\nx,1\ny,2\n", "-m holt -p alfa=1", "Did you mean alpha"),
    ],
)
def test_forecast_names_mistakes(run, text, options, message):
    result = run(text, f"forecast data.csv {options}")
    assert result.exit_code != 0
    assert message in result.stderr


@pytest.mark.parametrize(("model", "equation"), [("linear", "v = -5 + 5 * x"), ("curve -p form=power", "2 * ln(x)")])
def test_regressions_are_fitted_and_shown_with_their_tests(run, model, equation):
    assert run("x,v\n1,1\n2,4\n3,9\n4,16\n", f"fit data.csv -t v -m {model} -o model.fm").exit_code == 0
    shown = run("", "show model.fm").stdout
    assert equation in shown
    assert "std_error" in shown

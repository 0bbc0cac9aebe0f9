from pathlib import Path

from bench.report import Case, Table, blocks, publish, render
from bench.summary import losses


def test_ratios_take_the_fastest_peer_that_ran():
    times = {"a": (1, 8, 2), "b": (0.5, 2, None), "c": (0.001, 0.008, 0.1)}
    results = {
        Case("t", row, name): {"seconds": seconds, "answer": {"leaves": 1000} if seconds else {}}
        for row, measured in times.items()
        for name, seconds in zip(("fastmine", "slow", "quick"), measured, strict=True)
    }
    lines = render(Table("t"), results).splitlines()
    assert "| a | 1 s | 8 s | 2 s | **2.0x** |" in lines
    assert "| c | 1 ms | 8 ms | 0.1 s | **8.0x** |" in lines
    assert "| geometric mean |  |  |  | **4.0x** |" in lines
    assert "| b: leaves | 1,000 | 1,000 |  |" in lines


def test_publishing_changes_only_the_named_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("".join(f"<!-- table {name} -->\nold\n<!-- end of table -->\n" for name in ("fit-small", "fit")))
    publish(page, "fit", "new")
    assert blocks(page) == {"fit-small": "old", "fit": "new"}


def test_the_lost_rows_of_all_tables_are_listed_worst_first():
    header = "|  | fastmine | peer | reference |\n| --- | --: | --: | --: |\n"
    tables = {
        "first": (Path("a.md"), header + "| won | 1 s | 2 s | 1 ms |\n| close | 1 s | 0.9 s | 5 s |"),
        "second": (Path("b.md"), header + "| far | 2 ms | 1 ms |  |\n| alone | 1 s |  |  |"),
    }
    assert losses(tables).splitlines()[2:] == [
        "| [second](b.md) | far | 2 ms | peer | **0.50x** |",
        "| [first](a.md) | close | 1 s | peer | **0.90x** |",
    ]

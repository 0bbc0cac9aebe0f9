from bench.report import Case, Table, overview, publish, render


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
    page.write_text("# Title\n")
    for name, text in [("fit", "old"), ("fit-small", "other"), ("fit", "new")]:
        publish(page, name, text)
    end = "<!-- end of table -->"
    assert page.read_text() == f"# Title\n\n<!-- table fit -->\nnew\n{end}\n\n<!-- table fit-small -->\nother\n{end}\n"


def test_the_overview_lists_the_lost_rows_of_all_tables_worst_first():
    def results(table, run, **rows):
        return {
            Case(table, row, name): {"seconds": seconds, "answer": {}, "setting": ["2 cores", table], "run": run}
            for row, times in rows.items()
            for name, seconds in zip(("fastmine", "peer", "own"), times, strict=True)
        }

    first = Table("first", yardsticks=("own",)), results("first", 1, won=(1, 2, 0.1), close=(1, 0.9, 5))
    second = Table("second"), results("second", 1, far=(2, None, 1), alone=(1, None, None))
    lines = overview([first, second]).splitlines()
    assert lines[0] == "Measured in one run on 2 cores, first, second."
    assert lines[2] == "Of 3 rows that have a peer, fastmine loses 2."
    assert lines[-2:] == ["| far | second | 2 s | own | **0.50x** |", "| close | first | 1 s | peer | **0.90x** |"]
    assert "in 2 runs" in overview([first, (second[0], results("second", 2, far=(2, None, 1)))])

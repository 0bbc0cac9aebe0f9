from bench.report import Case, Table, publish, render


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

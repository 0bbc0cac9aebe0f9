import time
from typing import Any

import click

import fastmine

_FLIPPED = 0.05


@click.command()
@click.option("--rows", type=click.IntRange(100), default=1_000_000, show_default=True, help="Rows to generate.")
def command(rows: int) -> None:
    """Grow and boost trees on a million generated rows.

    It needs no file and no network.

    \b
      fastmine demo --rows 50000
    """
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    from fastmine.core.threads import thread_count

    X, y = fastmine.datasets.make_agrawal(rows + rows // 10, 7, flip=_FLIPPED, random_state=0)
    X = X.round(2)  # money to the cent
    start = time.perf_counter()
    fastmine.DecisionTreeClassifier(criterion="entropy").fit(X[:20_000], y[:20_000]).predict(X[:20_000])
    fastmine.HistGradientBoostingClassifier(max_iter=1).fit(X[:20_000], y[:20_000])
    click.echo(f"Start-up took {time.perf_counter() - start:.1f} s. Only the first run on a machine compiles.")

    tumours = load_breast_cancer(as_frame=True)
    diagnoses = tumours.target_names[tumours.target]
    click.secho("\nBreast tumours (Wisconsin Diagnostic, from scikit-learn)", bold=True)
    _grow(3, *train_test_split(tumours.data, diagnoses, stratify=diagnoses, random_state=0))

    click.secho(f"\nGenerated loan applicants (Agrawal's function 7, {_FLIPPED:.0%} of labels flipped)", bold=True)
    _grow(12, X[:rows], X[rows:], y[:rows], y[rows:])
    click.echo(f"The flipped labels allow about {1 - _FLIPPED:.0%} at best. Threads used: {thread_count(None)}.")

    click.secho("\nGradient boosting on the same rows", bold=True)
    _boost(X[:rows], X[rows:], y[:rows], y[rows:])
    click.echo("\nNow with your own table: fastmine fit FILE --target COLUMN -o model.fm")


def _grow(depth: int, X: Any, X_test: Any, y: Any, y_test: Any) -> None:
    start = time.perf_counter()
    tree = fastmine.DecisionTreeClassifier(criterion="entropy", max_depth=depth).fit(X, y)
    seconds = time.perf_counter() - start
    click.echo(tree.to_text(max_depth=3).rstrip("\n"))
    click.echo(
        f"Fitted {len(X):,} rows x {X.shape[1]} columns in {seconds:.3f} s: "
        f"{tree.get_n_leaves():,} leaves, depth {tree.get_depth()}.\n"
        f"Held-out accuracy: {tree.score(X_test, y_test):.1%} on {len(X_test):,} rows."
    )


def _boost(X: Any, X_test: Any, y: Any, y_test: Any) -> None:
    start = time.perf_counter()
    model = fastmine.HistGradientBoostingClassifier(random_state=0).fit(X, y)
    seconds = time.perf_counter() - start
    click.echo(model.to_text())
    click.echo(f"Fitted in {seconds:.2f} s. Held-out accuracy: {model.score(X_test, y_test):.1%}.")

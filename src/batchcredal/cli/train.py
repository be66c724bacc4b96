"""The `train` command."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batchcredal.cli.options import LocalPath, csv_options, exclude_option, json_option, query_option, table_option
from batchcredal.cli.output import print_json, print_records

if TYPE_CHECKING:
    from batchcredal.job.locations import Location

# The measures in Table 1 of Nguyen, Zhang and Destercke, which docs/methods.md describes.
_TABLE_1 = ["accuracy", "u65", "u80", "imprecise_size", "imprecise_accuracy", "imprecise_coverage"]
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


@click.command(context_settings={"show_default": True})
@click.argument("data")
@click.option("--label", required=True, metavar="COL", help="The column of true classes.")
@click.option("--key", multiple=True, metavar="COL", help="A column that identifies a row. Repeatable.")
@exclude_option
@click.option("--group", multiple=True, metavar="COL", help="Keep the rows of each value in one part. Repeatable.")
@click.option("--time", metavar="COL", help="Hold out the rows that are latest by this column.")
@table_option
@query_option
@csv_options
@click.option("-o", "--output", "directory", metavar="DIR", type=LocalPath(), help="The folder to write.")
@click.option("--score", metavar="DATA", help="The source that the job scores, in place of the test rows.")
@click.option("--score-table", metavar="NAME", help="The table to score, where --score is a database.")
@click.option("--score-partition-column", metavar="COL", help="The partition_column of the table to score.")
@click.option(
    "--members", type=click.Choice(["auto", "forest", "boosted"]), default="auto", help="The models to choose among."
)
@click.option("--trees", type=click.IntRange(1, 10_000), help="Fit a forest of this many trees, and compare none.")
@click.option("--min-samples-leaf", type=click.IntRange(1), help="Fit a forest of this leaf size, and compare none.")
@click.option("--holdout", type=_SHARE, default=0.25, help="The share of rows held out for calibration.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes the splits and the model.")
@click.option("--force", is_flag=True, help="Replace the model and held-out rows in DIR. Its job file is kept.")
@click.option("--cross-validate", is_flag=True, help="Measure credal sets by nested 10-fold cross-validation.")
@click.option("--no-shuffle", is_flag=True, help="Cross-validate on runs of adjacent rows.")
@json_option
def train(
    data: str,
    label: str,
    key: tuple[str, ...],
    exclude: tuple[str, ...],
    group: tuple[str, ...],
    time: str | None,
    table: str | None,
    query: str | None,
    directory: Path | None,
    score: str | None,
    score_table: str | None,
    score_partition_column: str | None,
    members: str,
    trees: int | None,
    min_samples_leaf: int | None,
    holdout: float,
    seed: int,
    force: bool,
    cross_validate: bool,
    no_shuffle: bool,
    as_json: bool,
    **csv: object,
) -> None:
    """Fit a model on a labelled table, and write a job for it.

    \b
    batchcredal train customers.parquet --label outcome --key customer_id -o churn
    """
    is_forest_given = trees is not None or min_samples_leaf is not None or cross_validate
    if directory is None and (score is not None or not cross_validate):
        raise click.UsageError("Give -o DIR for the model and its job, or --cross-validate to only measure.")
    if no_shuffle and not cross_validate:
        raise click.UsageError("--no-shuffle goes with --cross-validate.")
    if score_table is not None and score is None:
        raise click.UsageError("--score-table goes with --score, which names its database.")
    if score_partition_column is not None and score is None:
        raise click.UsageError("--score-partition-column goes with --score, which names its table.")
    if members == "boosted" and is_forest_given:
        raise click.UsageError("--trees, --min-samples-leaf and --cross-validate are for forests, and not boosters.")
    if cross_validate and time is not None:
        raise click.UsageError("--cross-validate trains on later rows too, so it does not go with --time.")
    from batchcredal.export.train import comparison, cross_validation, training
    from batchcredal.export.train.folder import check_folder
    from batchcredal.export.train.forests import DEFAULT_TREES, ForestOptions
    from batchcredal.export.train.labelled_rows import Roles, read_labelled_rows
    from batchcredal.export.train.split_columns import splitter_for
    from batchcredal.export.train.suspect_columns import warn_of_ids
    from batchcredal.sources.load import location_of
    from batchcredal.store.schema.layout import check_names

    location = location_of(data, table, csv, query=query)
    source = None if score is None else _source_to_score(score, score_table, score_partition_column, csv)
    if directory is not None:
        check_names(key)
        check_folder(directory, [location] if source is None else [location, source], force)
    rows = read_labelled_rows(location, Roles(label, key, exclude, group, time))
    splitter = splitter_for(rows)
    warn_of_ids(rows, splitter)
    forest = ForestOptions(trees or DEFAULT_TREES, min_samples_leaf or 1, seed)
    result: dict[str, Any] = {
        "features": rows.feature_names,
        "left_out": rows.left_out,
        "dates_left_out": rows.dates,
        "classes": rows.classes,
    }
    if directory is not None:
        candidates = [forest] if is_forest_given else comparison.candidates_for(members, rows, seed)
        result |= asdict(
            training.train(rows, splitter, candidates, directory, score=source, holdout=holdout, seed=seed)
        )
    if cross_validate:
        measured = cross_validation.cross_validate(rows, splitter.groups, forest, shuffle=not no_shuffle)
        result["cross_validation"] = vars(measured) | {"curve": measured.curve.to_dicts()}
    if as_json:
        print_json(result)
    else:
        _describe(result, has_partitions="{partition}" in (score or "") or score_partition_column is not None)


def _source_to_score(score: str, table: str | None, partition_column: str | None, csv: dict[str, object]) -> Location:
    """Return the location that `--score` names. The CSV options apply to it only if it is named as CSV."""
    from batchcredal.sources.files import is_named_as_csv
    from batchcredal.sources.load import location_of

    location = location_of(score, table, {}, "--score-table")
    if is_named_as_csv(location):
        location = location_of(score, table, csv)
    return location.model_copy(update={"partition_column": partition_column})


def _describe(result: dict[str, Any], has_partitions: bool) -> None:
    click.echo(f"Features: {', '.join(result['features'])}")
    if others := [name for name in result["left_out"] if name not in result["dates_left_out"]]:
        click.echo(f"Left out, since they are neither numbers nor categories: {', '.join(others)}")
    if result["dates_left_out"]:
        click.echo(
            f"Left out, since they are dates or times: {', '.join(result['dates_left_out'])}. To learn from one, add "
            "a column such as its weekday, or the days since it. To hold out the latest rows, give it to --time."
        )
    if measured := result.get("cross_validation"):
        discards = ", ".join(f"{discard:g}" for discard in measured["discards"])
        click.echo(f"\nCredal sets under nested 10-fold cross-validation. The folds chose the discards {discards}.\n")
        print_records([measured["measures"]], _TABLE_1)
        click.echo("\nThe last three are over the rows whose set has several classes.")
    if "job" in result:
        _describe_model(result)
        click.echo(f"Next: batchcredal run {shlex.quote(str(result['job']))}{' --pending' if has_partitions else ''}")


def _describe_model(result: dict[str, Any]) -> None:
    click.echo(f"Split {result['split']}.")
    if result["time"] is not None:
        click.echo("The test rows come after the calibration rows, so the first run alerts if the data drifts.")
    if result["unused_rows"]:
        periods = "" if result["time"] is None else ", and each group is used in one period only"
        click.echo(f"{result['unused_rows']:,} rows are not used: about one row of each test group is kept{periods}.")
    if result["comparison"]:
        click.echo("\nConformal sets on a validation part of the training rows:\n")
        records = [record | {"chosen": "yes" if record["chosen"] else ""} for record in result["comparison"]]
        print_records(records, ["model", "mean_set_size", "one_answer", "chosen"])
        if not min(result["comparison"], key=lambda record: record["mean_set_size"])["chosen"]:
            click.echo("The smallest sets are within chance of the chosen model's, which suits a rare class better.")
        click.echo()
    click.echo(f"Model: {result['model']}")
    click.echo(
        f"Trained on {result['training_rows']:,} rows of {len(result['classes']):,} classes, and held out "
        f"{result['calibration_rows']:,} for calibration and {result['test_rows']:,} for testing."
    )

"""The `train` command."""

import shlex
from pathlib import Path
from typing import Any

import click

from batchcredal.cli.options import LocalPath, csv_options, exclude_option, json_option, table_option
from batchcredal.cli.output import print_json, print_records

# The measures in Table 1 of Nguyen, Zhang and Destercke, which docs/methods.md describes.
_TABLE_1 = ["accuracy", "u65", "u80", "imprecise_size", "imprecise_accuracy", "imprecise_coverage"]
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


@click.command(context_settings={"show_default": True})
@click.argument("data")
@click.option("--label", required=True, metavar="COL", help="The column of true classes.")
@click.option("--key", multiple=True, metavar="COL", help="A column that identifies a row. Repeatable.")
@exclude_option
@table_option
@csv_options
@click.option("-o", "--output", "directory", metavar="DIR", type=LocalPath(), help="The folder to write.")
@click.option("--trees", type=click.IntRange(1, 10_000), default=100, help="The members of the forest.")
@click.option("--min-samples-leaf", type=click.IntRange(1), default=1, help="The fewest rows in a leaf.")
@click.option("--holdout", type=_SHARE, default=0.25, help="The share of rows held out for calibration.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes the splits and the forest.")
@click.option("--force", is_flag=True, help="Replace the model and calibration rows in DIR. Its job file is kept.")
@click.option("--cross-validate", is_flag=True, help="Measure credal sets by nested 10-fold cross-validation.")
@click.option("--no-shuffle", is_flag=True, help="Cross-validate on runs of adjacent rows.")
@json_option
def train(
    data: str,
    label: str,
    key: tuple[str, ...],
    exclude: tuple[str, ...],
    table: str | None,
    directory: Path | None,
    trees: int,
    min_samples_leaf: int,
    holdout: float,
    seed: int,
    force: bool,
    cross_validate: bool,
    no_shuffle: bool,
    as_json: bool,
    **csv: object,
) -> None:
    """Fit a forest on a labelled table, and write a job for it.

    \b
    batchcredal train customers.parquet --label outcome --key customer_id -o churn
    """
    if directory is None and not cross_validate:
        raise click.UsageError("Give -o DIR for the model and its job, or --cross-validate to only measure.")
    if no_shuffle and not cross_validate:
        raise click.UsageError("--no-shuffle goes with --cross-validate.")
    from batchcredal.export.train import cross_validation, training
    from batchcredal.export.train.labelled_rows import read_labelled_rows
    from batchcredal.sources.load import location_of

    location = location_of(data, table, csv)
    if directory is not None:
        training.check_destination(directory, location, key, force)
    rows = read_labelled_rows(location, label, key, exclude)
    options = training.ForestOptions(trees, min_samples_leaf, seed)
    result: dict[str, Any] = {
        "features": rows.features.column_names,
        "left_out": rows.left_out,
        "classes": rows.classes,
    }
    if directory is not None:
        result |= vars(training.train(rows, directory, options, holdout))
    if cross_validate:
        measured = cross_validation.cross_validate(rows, options, shuffle=not no_shuffle)
        result["cross_validation"] = vars(measured) | {"curve": measured.curve.to_dicts()}
    (print_json if as_json else _describe)(result)


def _describe(result: dict[str, Any]) -> None:
    click.echo(f"Features: {', '.join(result['features'])}")
    if result["left_out"]:
        click.echo(f"Left out, since they are neither numbers nor categories: {', '.join(result['left_out'])}")
    if measured := result.get("cross_validation"):
        discards = ", ".join(f"{discard:g}" for discard in measured["discards"])
        click.echo(f"\nCredal sets under nested 10-fold cross-validation. The folds chose the discards {discards}.\n")
        print_records([measured["measures"]], _TABLE_1)
        click.echo("\nThe last three are over the rows whose set has several classes.")
    if "job" in result:
        click.echo(
            f"Trained on {result['training_rows']:,} rows of {len(result['classes'])} classes, "
            f"and held out {result['calibration_rows']:,} for calibration."
        )
        click.echo(f"Next: batchcredal run {shlex.quote(str(result['job']))}")

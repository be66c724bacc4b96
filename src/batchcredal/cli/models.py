"""The commands that make a model directory."""

import shlex
from dataclasses import asdict
from pathlib import Path

import click

from batchcredal.cli.output import json_option, print_json

_table_option = click.option("--table", metavar="NAME", help="The table to read, where DATA is a DuckDB file.")
_exclude_option = click.option(
    "--exclude", multiple=True, metavar="COL", help="A column that is no feature. Repeat for several."
)
_output_option = click.option(
    "-o",
    "--output",
    "directory",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder to write.",
)


@click.command()
@click.argument("data")
@click.option("--label", required=True, metavar="COL", help="The column of true classes.")
@click.option("--key", multiple=True, metavar="COL", help="A column that identifies a row. Repeat for several.")
@_exclude_option
@_table_option
@_output_option
@click.option(
    "--trees",
    type=click.IntRange(1, 10_000),
    default=100,
    show_default=True,
    help="The members of the forest.",
)
@click.option(
    "--min-samples-leaf",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="The fewest rows in a leaf.",
)
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.25,
    show_default=True,
    help="The share of rows held out for calibration.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    help="Fixes the split and the forest.",
)
@click.option("--force", is_flag=True, help="Replace an earlier model, calibration file and job file in DIR.")
@json_option
def train(
    data: str,
    label: str,
    key: tuple[str, ...],
    exclude: tuple[str, ...],
    table: str | None,
    directory: Path,
    trees: int,
    min_samples_leaf: int,
    holdout: float,
    seed: int,
    force: bool,
    as_json: bool,
) -> None:
    """Fit a forest on a labelled table, and write a job for it.

    \b
    batchcredal train customers.parquet --label outcome --key customer_id -o churn
    """
    from batchcredal.export import training
    from batchcredal.workflows.reading import location_of

    options = training.ForestOptions(trees, min_samples_leaf, seed)
    result = training.train(location_of(data, table), label, key, exclude, directory, options, holdout, force)
    if as_json:
        print_json(asdict(result))
        return
    click.echo(
        f"Trained on {result.training_rows:,} rows of {len(result.classes)} classes, "
        f"and held out {result.calibration_rows:,} for calibration."
    )
    click.echo(f"Features: {', '.join(result.features)}")
    if result.left_out:
        click.echo(f"Left out, since they are not numbers: {', '.join(result.left_out)}")
    click.echo(f"Next: batchcredal run {shlex.quote(str(result.job))}")


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--sample", required=True, metavar="DATA", help="Typical rows, on which the export is verified.")
@_exclude_option
@_table_option
@_output_option
@json_option
def export(
    model: Path, sample: str, exclude: tuple[str, ...], table: str | None, directory: Path, as_json: bool
) -> None:
    """Convert a fitted forest to ONNX, and prove that both agree.

    Loading MODEL runs the code in it, as any pickle does: export only files that you trust.

    \b
    batchcredal export forest.joblib --sample customers.parquet -o models/churn
    """
    from batchcredal.export.exporting import SAMPLE_ROWS, export_model, load_estimator
    from batchcredal.workflows.reading import location_of, read_table

    rows = read_table(location_of(sample, table), exclude, SAMPLE_ROWS)
    manifest = export_model(load_estimator(model), rows, directory)
    features = [feature.name for feature in manifest.features]
    if as_json:
        print_json(
            manifest.model_dump(include={"model_id", "members", "classes"})
            | {"features": features, "directory": directory}
        )
        return
    click.echo(
        f"Exported model {manifest.model_id} to {directory}. Its {manifest.members} members agree with scikit-learn "
        f"on {rows.num_rows:,} rows of the sample, and on probes of their thresholds."
    )
    click.echo(f"Features: {', '.join(features)}")

"""The `export` command."""

from pathlib import Path

import click

from batchcredal.cli.options import exclude_option, json_option, table_option
from batchcredal.cli.output import print_json


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--sample", required=True, metavar="DATA", help="Typical rows, on which the export is verified.")
@exclude_option
@table_option
@click.option(
    "-o",
    "--output",
    "directory",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder to write.",
)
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

    rows = read_table(location_of(sample, table), exclude, most_rows=SAMPLE_ROWS)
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

"""The `export` command."""

import csv
import re
from pathlib import Path

import click

from batchcredal.cli.options import csv_options, exclude_option, json_option, query_option, table_option
from batchcredal.cli.output import print_json


@click.command()
@click.argument("files", metavar="MODEL...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--sample", required=True, metavar="DATA", help="Typical rows, on which the export is verified.")
@exclude_option
@table_option
@query_option
@csv_options
@click.option("-o", "--output", "directory", required=True, metavar="DIR", help="The folder to write.")
@click.option(
    "--container",
    type=click.Choice(["pandas", "polars", "arrow"]),
    help="The kind of table that the model was fitted on. Needed only where it changes the answers.",
)
@click.option(
    "--sparse/--dense",
    default=None,
    help="Whether the model was fitted on a sparse matrix, whose zeros XGBoost takes for missing values.",
)
@click.option(
    "--classes",
    metavar="LIST",
    help="The classes in the order of the output, as cat,dog, where the file does not name them.",
)
@click.option("--feature", "columns", multiple=True, metavar="COL", help="For ONNX: a column of the input. Repeatable.")
@click.option("--logits", is_flag=True, help="For ONNX: the output is logits.")
@click.option("--graph-output", metavar="NAME", help="For ONNX: the output to use, where there are several.")
@json_option
def export(
    files: tuple[Path, ...],
    sample: str,
    exclude: tuple[str, ...],
    table: str | None,
    query: str | None,
    directory: str,
    container: str | None,
    sparse: bool | None,
    classes: str | None,
    columns: tuple[str, ...],
    logits: bool,
    graph_output: str | None,
    as_json: bool,
    **csv_settings: object,
) -> None:
    """Make a model directory from saved models, and prove that both agree.

    A MODEL is a joblib, ONNX, LightGBM, XGBoost or CatBoost file, or an MLflow model's folder. Loading a pickle runs
    the code in it: export only files that you trust.

    \b
    batchcredal export forest.joblib --sample customers.parquet -o models/churn
    """
    are_onnx = [file.suffix.lower() == ".onnx" for file in files]
    if not all(are_onnx) and (any(are_onnx) or columns or logits or graph_output):
        raise click.UsageError("Give .onnx files alone. --feature, --logits and --graph-output are only for those.")
    if all(are_onnx) and (container or sparse is not None):
        raise click.UsageError("--container, --sparse and --dense are not for ONNX files. Leave them out.")
    from batchcredal.export.exporting import export_model_with_file_sample, export_onnx
    from batchcredal.export.readers.containers import SAMPLE_ROWS
    from batchcredal.sources.load import location_of, read_table

    rows = read_table(location_of(sample, table, csv_settings, query=query), exclude, most_rows=SAMPLE_ROWS)
    known = None if classes is None else _classes(classes)
    if all(are_onnx):
        manifest = export_onnx(
            files, rows, directory, classes=known, features=columns, logits=logits, output=graph_output
        )
    else:
        saved = files if len(files) > 1 else files[0]
        manifest = export_model_with_file_sample(saved, rows, directory, container, sparse, known)
    features = [feature.name for feature in manifest.features]
    if as_json:
        summary = manifest.model_dump(include={"model_id", "members", "classes"})
        print_json(summary | {"features": features, "directory": directory})
        return
    click.echo(
        f"Exported model {manifest.model_id} to {directory}. Members: {manifest.members}, each equal to its source."
    )
    click.echo(f"Features: {', '.join(features)}")


def _classes(text: str) -> list[int] | list[str]:
    """Parse `--classes`, as integers if every name is a plain integer. A name with a comma goes in double quotes."""
    names = next(csv.reader([text], skipinitialspace=True))
    return [int(name) for name in names] if all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in names) else names

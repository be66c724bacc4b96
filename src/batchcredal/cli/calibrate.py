"""The `calibrate` command."""

from pathlib import Path

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json, print_records

_MEASURES = ["coverage", "mean_size", "determinacy", "u65", "u80"]


@click.command()
@job_argument
@click.option("--partition", metavar="ID", help="For a job whose calibration rows depend on the partition.")
@click.option("--no-compare", is_flag=True, help="Leave out the comparison of distances and rules.")
@json_option
def calibrate(job: Path, partition: str | None, no_compare: bool, as_json: bool) -> None:
    """Show a job's thresholds and discard, and what sets to expect.

    \b
    batchcredal calibrate churn/job.toml
    """
    from batchcredal.workflows.calibrate import review_calibration

    review = review_calibration(job, partition, compare=not no_compare)
    thresholds = review.thresholds.to_dicts()
    expected = review.expected.to_dicts()
    comparison = None if review.comparison is None else review.comparison.to_dicts()
    if as_json:
        print_json(vars(review) | {"thresholds": thresholds, "expected": expected, "comparison": comparison})
        return

    click.echo("Conformal thresholds\n")
    is_completed = any(row["threshold"] != row["uncompleted_threshold"] for row in thresholds)
    shown = ["class", "target_coverage", "rows", "threshold", *(["uncompleted_threshold"] if is_completed else [])]
    print_records(thresholds, shown)

    reasons = {None: "as the job sets it", "coverage": "tuned for coverage overall, though not for each class"}
    click.echo(f"\nDiscard {review.discard:g}, {reasons.get(review.aim, f'tuned for {review.aim}')}")
    click.echo(f"\nWhat to expect, judged on the {expected[0]['labelled']:,} calibration rows themselves\n")
    print_records(expected, ["method", *_MEASURES])
    if comparison:
        click.echo(f"\nCredal sets by distance and rule, on {comparison[0]['labelled']:,} of those rows\n")
        marked = [row | {"": "in use" if row["in_use"] else ""} for row in comparison]
        print_records(marked, ["distance", "rule", "discard", *_MEASURES, ""])

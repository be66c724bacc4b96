"""The `calibrate` command."""

from typing import Any

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json, print_records, print_table
from batchcredal.job.overrides import JobPath

_MEASURES = ["coverage", "mean_size", "determinacy", "u65", "u80"]


@click.command()
@job_argument
@click.option("--partition", metavar="ID", help="For a job whose calibration rows depend on the partition.")
@click.option("--no-compare", is_flag=True, help="Leave out the comparison of distances and rules.")
@json_option
def calibrate(job: JobPath, partition: str | None, no_compare: bool, as_json: bool) -> None:
    """Show a job's thresholds, what it can automate, and what sets to expect.

    \b
    batchcredal calibrate churn/job.toml
    """
    from batchcredal.workflows.calibrate import review_calibration

    review = review_calibration(job, partition, compare=not no_compare)
    found = {name: own.to_dicts() if hasattr(own, "to_dicts") else own for name, own in vars(review).items()}
    if as_json:
        print_json(found)
        return
    thresholds = found["thresholds"]
    expected = found["expected"]

    click.echo("Conformal thresholds\n")
    is_completed = any(row["threshold"] != row["uncompleted_threshold"] for row in thresholds)
    shown = ["class", "target_coverage", "rows", "threshold", *(["uncompleted_threshold"] if is_completed else [])]
    is_adapted = any(row["level"] != round(1 - row["target_coverage"], 12) for row in thresholds)
    shown += ["level"] * is_adapted
    print_records([row for row in thresholds if row["group_name"] is None], [*shown, "in_other_sets"])
    if grouped := [row for row in thresholds if row["group_name"] is not None]:
        click.echo("\nWithin each group\n")
        marked = [row | {"": "too few rows, so no promise of its own" * row["is_shared"]} for row in grouped]
        print_records(marked, ["group_name", *shown, ""])
    _print_automation(found["automation"], found["automation_by_error"])

    reasons = {None: "as the job sets it", "coverage": "tuned for coverage overall, though not for each class"}
    click.echo(f"\nDiscard {review.discard:g}, {reasons.get(review.aim, f'tuned for {review.aim}')}")
    click.echo(f"\nWhat to expect, judged on the {expected[0]['labelled']:,} calibration rows themselves\n")
    print_records(expected, ["method", *_MEASURES])
    if comparison := found["comparison"]:
        click.echo(f"\nCredal sets by distance and rule, on {comparison[0]['labelled']:,} of those rows\n")
        marked = [row | {"": "in use" if row["in_use"] else ""} for row in comparison]
        print_records(marked, ["distance", "rule", "discard", *_MEASURES, ""])


def _print_automation(automation: list[dict[str, Any]], by_error: list[dict[str, Any]]) -> None:
    from batchcredal.scorer.shortfalls import why_never_automated

    total = sum(row["share"] for row in automation)
    confidence = f"{automation[0]['confidence'] * 100:g}%"
    click.echo(f"\nAutomation takes {total:.1%} of the calibration rows, with {confidence} confidence for each class\n")
    print_records(automation, ["class", "max_error", "threshold", "rows", "errors", "share"])
    if never := [
        f'"{row["class"]}" is never automated: {why}.' for row in automation if (why := why_never_automated(row))
    ]:
        click.echo("\n" + "\n".join(never))
        click.echo("Too few rows call for more calibration rows, and too many errors for a better model.")

    click.echo("\nThe share of all rows that could be automated as each class, by max_error\n")
    shares: dict[str, list[float]] = {}
    for row in by_error:
        shares.setdefault(f"{row['max_error'] * 100:g}%", []).append(row["share"])
    lines = [
        [str(row["class"]), *(f"{own[position]:.1%}" if own[position] else "-" for own in shares.values())]
        for position, row in enumerate(automation)
    ]
    print_table(["class", *shares], [*lines, ["(all)", *(f"{sum(own):.1%}" for own in shares.values())]])

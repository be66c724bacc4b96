"""The `explain` command."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json, print_table
from batchcredal.job.overrides import JobPath

if TYPE_CHECKING:
    from batchcredal.workflows.explain import ClassAccount, Explanation

_CLASSES_SHOWN = 10
_VERTICES_SHOWN = 20


@click.command()
@job_argument
@click.option("--key", required=True, multiple=True, metavar="[NAME=]VALUE", help="One for each column of the key.")
@click.option("--partition", metavar="ID", help="The row's partition. By default, the latest.")
@json_option
def explain(job: JobPath, key: tuple[str, ...], partition: str | None, as_json: bool) -> None:
    """Show why one row has its sets, and why it is automated or not.

    \b
    batchcredal explain churn/job.toml --key 1042
    """
    from batchcredal.workflows.explain import explain_row

    found = explain_row(job, key, partition)
    if as_json:
        print_json(asdict(found))
        return
    row = ", ".join(f"{name} = {value}" for name, value in found.key.items())
    click.echo(f"{row}, in run {found.run_id}" + (f" of partition {found.partition_id}" if found.partition_id else ""))
    if reject := found.reject:
        where = f'Column "{reject["column_name"]}"' if reject["column_name"] else "A member's result"
        click.echo(f"\nThe row was rejected. {where} is {reject['value'] or 'NULL'}: {reject['reason']}.")
        return
    click.echo(f"\nPrediction:     {found.prediction}\nCredal set:     {_set(found.credal_set)}")
    click.echo(f"Conformal set:  {_set(found.conformal_set)}")
    click.echo(f"Automate:       {'yes' if found.automate else 'no'}, since {found.automation_reason}.")
    shown = _classes_to_show(found)
    _print_classes(found, shown)
    _print_reasons(found, shown)
    _print_vertices(found, shown)


def _set(classes: list[bool | int | float | str] | None) -> str:
    return "none, since the job has no calibration" if classes is None else f"[{', '.join(map(str, classes))}]"


def _classes_to_show(found: Explanation) -> list[ClassAccount]:
    """Return the most probable classes and any others that are in a set, most probable first."""
    ranked = sorted(found.classes, key=lambda account: -account.probability)
    return [
        own for rank, own in enumerate(ranked) if rank < _CLASSES_SHOWN or own.in_credal_set or own.in_conformal_set
    ]


def _print_classes(found: Explanation, shown: list[ClassAccount]) -> None:
    click.echo()
    print_table(
        ["class", "probability", "lower", "upper", "credal", "threshold", "conformal"],
        (
            [
                str(own.value),
                *(f"{value:.4f}" for value in (own.probability, own.lower, own.upper)),
                _in_or_out(own.in_credal_set),
                "-" if own.threshold is None else f"{own.threshold:.4f}",
                _in_or_out(own.in_conformal_set),
            ]
            for own in shown
        ),
    )
    if len(shown) < len(found.classes):
        click.echo(f"({len(found.classes) - len(shown)} less probable classes are in neither set. --json has them.)")
    _say("Lower and upper range over the vertices. For a forest with pure leaves they are coarse, mostly 0 or 1.")


def _print_reasons(found: Explanation, shown: list[ClassAccount]) -> None:
    better = "a lower expected cost" if found.has_costs else "more probable"
    click.echo(f'\nCredal set, by {found.rule.replace("_", " ")}, where "better" means {better}:')
    if not found.vertices:
        click.echo("  Its reasons need the row's vertices, which were not stored or were pruned.")
    for own in shown if found.vertices else []:
        click.echo(f"  {own.value} is {_in_or_out(own.in_credal_set)}: {own.credal_reason}.")
    if found.conformal_set is not None:
        click.echo("\n  ".join(["\nConformal set:", *found.conformal_notes]))
        for own in shown:
            click.echo(f"  {own.value} is {_in_or_out(own.in_conformal_set)}: {own.conformal_reason}.")


def _print_vertices(found: Explanation, shown: list[ClassAccount]) -> None:
    if not found.vertices:
        return
    members = sum(vertex["members"] for vertex in found.vertices)
    reference = " Vertex 0 is the reference point." if found.vertices[0]["vertex"] == 0 else ""
    _say(f"The {members} members that discard {found.discard:g} keeps, nearest first.{reference}")
    click.echo()
    positions = [found.classes.index(own) for own in shown]
    print_table(
        ["vertex", "members", *(str(own.value) for own in shown)],
        (
            [str(vertex["vertex"]), str(vertex["members"]), *(f"{vertex['probabilities'][p]:.3f}" for p in positions)]
            for vertex in found.vertices[:_VERTICES_SHOWN]
        ),
    )
    if len(found.vertices) > _VERTICES_SHOWN:
        click.echo(f"({len(found.vertices) - _VERTICES_SHOWN} more vertices are in --json.)")


def _in_or_out(is_in: bool | None) -> str:
    return "-" if is_in is None else "in" if is_in else "out"


def _say(text: str) -> None:
    click.echo(f"\n{textwrap.fill(text, 100)}")

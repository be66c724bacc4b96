"""A job whose members' probabilities are in its table, with nights on which the model is as good as a test wants."""

import numpy as np
import polars as pl
from projects import NIGHTS, Project
from reports import NIGHTLY_LABELS

MEMBERS = {"columns": ["first", "second"], "classes": ["no", "yes"]}


def draw(rows, seed, scrambled=0.0):
    """The probabilities are true, apart from those of the `scrambled` share of rows, which say nothing."""
    rng = np.random.default_rng(seed)
    chance = rng.beta(0.4, 0.5, rows).round(4)
    is_yes = rng.random(rows) < np.where(rng.random(rows) < scrambled, 0.45, chance)
    both = np.column_stack([1 - chance, chance])
    return pl.DataFrame(
        {
            "customer_id": np.arange(rows) + 10**6 * seed,
            "first": both,
            "second": both,
            "region": rng.choice(["north", "south"], rows),
            "outcome": np.where(is_yes, "yes", "no"),
        }
    )


def drifting_project(folder, store="database"):
    project = Project(folder, None, [], draw(2000, 0), None, store)
    project.holdout.write_parquet(folder / "holdout.parquet")
    return project


def day(number):
    return str(np.datetime64("2027-01-01") + np.timedelta64(number - 1, "D"))


def deliver(project, number, rows, *, labelled=True):
    project.write_night(day(number), rows.drop("outcome"))
    if labelled:
        project.write_night(day(number), rows["customer_id", "outcome"], "outcomes")


def settings(**changes):
    return {
        "model": None,
        "members": MEMBERS,
        "source": NIGHTS,
        "labels": NIGHTLY_LABELS,
        "credal": {"discard": 0},
    } | changes

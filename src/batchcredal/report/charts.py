"""What each chart shows. How it looks is for `drawing`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from batchcredal.report.facts import Answers, Facts, Group, Labelled, Share, Sizes, Tuning
from batchcredal.report.wording import METHODS, counted, name, percent

Ink = Literal["main", "second", "muted", "alert"]

_ALL_NAMED_UP_TO, _NAMED_OF_MANY = 30, 15
_MOST_PARTITIONS = 400
_MOST_BARS = 10
_SIZE_BANDS = ((0, 0), (1, 1), (2, 2), (3, 3), (4, 5), (6, 10), (11, 20), (21, 50), (51, None))


@dataclass(frozen=True)
class Mark:
    """One line of a `Rows` chart. A pair of classes has two names."""

    names: tuple[str, ...]
    value: float
    figure: str
    interval: tuple[float, float] | None = None
    target: float | None = None
    ink: Ink = "main"


@dataclass(frozen=True)
class Rows:
    """Named shares: dots with intervals, or bars from zero."""

    kind: Literal["dots", "bars"]
    marks: list[Mark]
    left_out: int = 0
    limit: float | None = None  # of bars that are parts of a whole; otherwise the longest fills the chart


@dataclass(frozen=True)
class Series:
    values: Sequence[float | None]
    ink: Ink = "main"
    intervals: Sequence[tuple[float, float] | None] = ()
    alerted: Sequence[int] = ()  # places


@dataclass(frozen=True)
class Lines:
    """Shares along an ordered axis."""

    places: Sequence[float]
    labels: Sequence[str]
    series: list[Series]
    axis: str = ""
    targets: Sequence[float | None] = ()
    rules: Sequence[float] = ()  # vertical, at these places
    is_joined: bool = True


Chart = Rows | Lines


def methods(labelled: Labelled) -> Rows:
    marks = [
        _dot(METHODS[method], own.coverage, own.target, "main" if method == labelled.method else "muted")
        for method, own in labelled.methods.items()
    ]
    return Rows("dots", marks)


def groups(given: Sequence[Group], reference: float | None) -> Rows:
    """Alerts first, and then from the furthest below its target. Of many, only the first are named.

    `reference` stands in where a group has no target.
    """
    marks = [
        _dot(name(group.name), group.coverage, group.target or reference, "alert" if group.has_alert else "main")
        for group in given
        if group.coverage
    ]
    marks.sort(key=lambda mark: (mark.ink != "alert", mark.value - (mark.target or 0)))
    shown = marks if len(marks) <= _ALL_NAMED_UP_TO else marks[:_NAMED_OF_MANY]
    return Rows("dots", shown, len(marks) - len(shown))


def ranking(given: Sequence[Group], reference: float | None) -> Lines:
    """Every group without its name, from the least coverage."""
    ranked = sorted(((group.coverage, group) for group in given if group.coverage), key=lambda pair: pair[0].share)
    series = Series(
        [coverage.share for coverage, _ in ranked],
        intervals=[(coverage.low, coverage.high) for coverage, _ in ranked],
        alerted=[place for place, (_, group) in enumerate(ranked) if group.has_alert],
    )
    places, targets = range(len(ranked)), [group.target or reference for _, group in ranked]
    return Lines(places, [str(place + 1) for place in places], [series], "Rank", targets, is_joined=False)


def history(facts: Facts, measure: Literal["coverage", "single"]) -> Lines | None:
    """Of the partitions with the reported one's kind of set. None where fewer than two have the measure."""
    shown = [own for own in facts.partitions if own.method == facts.newest.method][-_MOST_PARTITIONS:]
    is_coverage = measure == "coverage"
    values = [(own.coverage.share if own.coverage else None) if is_coverage else own.single_share for own in shown]
    known = [place for place, value in enumerate(values) if value is not None]
    if len(known) < 2:
        return None
    alerted = [place for place in known if any((kind == "coverage") == is_coverage for kind in shown[place].alerts)]
    intervals = [(own.coverage.low, own.coverage.high) if own.coverage else None for own in shown]
    # Where the classes' targets differ, a partition's depends on its labels.
    targets = [own.target if own.coverage or len(facts.targets) == 1 else None for own in shown]
    return Lines(
        range(len(shown)),
        [name(own.partition_id) for own in shown],
        [Series(values, intervals=intervals if is_coverage else (), alerted=alerted)],
        targets=targets if is_coverage else (),
        rules=[place - 0.5 for place, own in enumerate(shown) if own.is_changed and place],
    )


def set_sizes(sizes: Sizes, method: str) -> Rows:
    total, marks = sum(sizes.rows.values()), []
    for least, most in _SIZE_BANDS:
        if rows := sum(rows for size, rows in sizes.rows.items() if least <= size <= (size if most is None else most)):
            label = counted(least, "class") if least == most else f"{least} to {most}" if most else f"{least} or more"
            ink: Ink = "main" if method == "conformal" else "second"
            marks.append(Mark((label if least else "Empty",), rows / total, percent(rows / total), ink=ink))
    return Rows("bars", marks, limit=1)


def imprecise(labelled: Labelled, method: str) -> Rows | None:
    own = labelled.methods[method]
    if own.imprecise_accuracy is None or own.imprecise_coverage is None:
        return None
    guess = _dot("Best guess is right", own.imprecise_accuracy, None, "muted")
    held = _dot("Set holds the truth", own.imprecise_coverage, None, "main" if method == "conformal" else "second")
    return Rows("bars", [guess, held], limit=1)


def predicted(facts: Facts) -> Rows:
    shares = [(name(own.name), own.rows / facts.newest.rows_scored) for own in facts.predicted]
    marks = [Mark((label,), share, percent(share), ink="muted") for label, share in shares[:_MOST_BARS]]
    return Rows("bars", marks, len(shares) - len(marks))


def single_answers(answers: Sequence[Answers]) -> Rows:
    marks = [Mark((name(own.name),), own.single_share, percent(own.single_share)) for own in answers[:_MOST_BARS]]
    return Rows("bars", marks, len(answers) - len(marks), limit=1)


def confusions(facts: Facts) -> Rows:
    marks = [
        Mark((name(pair["class"]), name(pair["other_class"])), pair["rows"], f"{pair['rows']:,}", ink="second")
        for pair in facts.confusions
    ]
    return Rows("bars", marks)


def tuning(given: Tuning) -> Lines:
    inks: dict[str, Ink] = {
        "coverage": "main",
        "determinacy": "muted",
        "u80" if given.aim == "u80" else "u65": "second",
    }
    series = [Series([point[measure] for point in given.curve], ink) for measure, ink in inks.items()]
    discards = [point["discard"] for point in given.curve]
    labels = [f"{discard:.0%}" for discard in discards]
    return Lines(discards, labels, series, "Share of members discarded", rules=[given.discard])


def _dot(label: str, share: Share, target: float | None, ink: Ink) -> Mark:
    return Mark((label,), share.share, percent(share.share), (share.low, share.high), target, ink)

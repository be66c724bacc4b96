"""The data that each chart shows. The module `drawing` decides how it looks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from batchcredal.report.facts import Answers, Facts, Group, Labelled, Share, Sizes, Tuning
from batchcredal.report.shares import worst_first
from batchcredal.report.wording import METHODS, counted, name, percent
from batchcredal.vocabulary import PROMISES

Ink = Literal["main", "second", "muted", "alert"]

# A chart of groups names them all if there are at most this many. Otherwise it shows only `_NAMED_OF_MANY`.
_ALL_NAMED_UP_TO = 30
_NAMED_OF_MANY = 15
_MOST_PARTITIONS = 400
_MOST_BARS = 10
# The least and the greatest set size that each bar counts. The last bar has no upper limit.
_SIZE_BANDS = ((0, 0), (1, 1), (2, 2), (3, 3), (4, 5), (6, 10), (11, 20), (21, 50), (51, None))


@dataclass(frozen=True)
class Mark:
    """One row of a `Rows` chart. It has two names if it stands for a pair of classes, and otherwise one."""

    names: tuple[str, ...]
    value: float
    figure: str  # the value as it is printed
    interval: tuple[float, float] | None = None
    target: float | None = None
    ink: Ink = "main"


@dataclass(frozen=True)
class Rows:
    """A chart with a row for each named value, drawn as dots with intervals or as bars from zero."""

    kind: Literal["dots", "bars"]
    marks: list[Mark]
    left_out: int = 0  # how many more marks there are than the chart shows
    limit: float | None = None  # the value of a bar that fills the chart; by default, that of the longest


@dataclass(frozen=True)
class Series:
    values: Sequence[float | None]
    ink: Ink = "main"
    intervals: Sequence[tuple[float, float] | None] = ()
    alerted: Sequence[int] = ()  # the indices of the values that raised an alert


@dataclass(frozen=True)
class Lines:
    """A chart of one or more series along an ordered horizontal axis."""

    positions: Sequence[float]  # along the horizontal axis
    captions: Sequence[str]  # one for each position
    series: list[Series]
    axis: str = ""
    targets: Sequence[float | None] = ()
    rules: Sequence[float] = ()  # the positions of vertical lines
    is_joined: bool = True
    are_shares: bool = True  # Otherwise the values are plain numbers.


Chart = Rows | Lines


def methods(labelled: Labelled) -> Rows:
    """Chart the coverage of each method."""
    marks = [
        _dot(METHODS[method], own.coverage, own.target, "main" if method == labelled.method else "muted")
        for method, own in labelled.methods.items()
        if own.coverage
    ]
    return Rows("dots", marks)


def automated_errors(labelled: Labelled) -> Rows:
    """Chart each class's error among its automated rows against its limit, with the clearest excess first."""
    marks = [
        _dot(name(own.name), error, limit, "alert" if own.has_alert else "main")
        for own, error, limit in labelled.automated
    ]
    shown = marks if len(marks) <= _ALL_NAMED_UP_TO else marks[:_NAMED_OF_MANY]
    return Rows("dots", shown, len(marks) - len(shown))


def groups(given: Sequence[Group], reference: float | None) -> Rows:
    """Chart the coverage of classes, or of a segment's values.

    Groups with an alert come first, and then those most surely below their target. If there are many groups, only the
    first are shown. `reference` is the target for a group that has none of its own.
    """
    marks = [
        _dot(
            name(group.name),
            group.coverage,
            group.target or reference,
            "alert" if group.has_alert or group.is_short else "main",
        )
        for group in worst_first(given)
        if group.coverage
    ]
    shown = marks if len(marks) <= _ALL_NAMED_UP_TO else marks[:_NAMED_OF_MANY]
    return Rows("dots", shown, len(marks) - len(shown))


def ranking(given: Sequence[Group], reference: float | None) -> Lines:
    """Chart the coverage of every group, from the lowest to the highest, without their names."""
    ranked = sorted(((group.coverage, group) for group in given if group.coverage), key=lambda pair: pair[0].share)
    series = Series(
        [coverage.share for coverage, _ in ranked],
        intervals=[(coverage.low, coverage.high) for coverage, _ in ranked],
        alerted=[index for index, (_, group) in enumerate(ranked) if group.has_alert or group.is_short],
    )
    positions = range(len(ranked))
    targets = [group.target or reference for _, group in ranked]
    return Lines(positions, [str(index + 1) for index in positions], [series], "Rank", targets, is_joined=False)


def history(facts: Facts, measure: Literal["coverage", "single"]) -> Lines | None:
    """Chart one measure over the partitions that use the same method as the reported partition.

    Returns None if fewer than two of them have the measure.
    """
    shown = [own for own in facts.partitions if own.method == facts.newest.method][-_MOST_PARTITIONS:]
    is_coverage = measure == "coverage"
    values = [(own.coverage.share if own.coverage else None) if is_coverage else own.single_share for own in shown]
    known = [index for index, value in enumerate(values) if value is not None]
    if len(known) < 2:
        return None

    def is_marked(kind: str) -> bool:
        return kind == "coverage" if is_coverage else kind not in (*PROMISES, "unknown_labels")

    alerted = [index for index in known if any(map(is_marked, shown[index].alerts))]
    intervals = [(own.coverage.low, own.coverage.high) if own.coverage else None for own in shown]
    # Where the classes' targets differ, a partition's depends on its labels.
    targets = [own.target if own.coverage or len(facts.targets) == 1 else None for own in shown]
    return Lines(
        range(len(shown)),
        [name(own.partition_id) for own in shown],
        [Series(values, intervals=intervals if is_coverage else (), alerted=alerted)],
        targets=targets if is_coverage else (),
        rules=[index - 0.5 for index, own in enumerate(shown) if own.is_changed and index],
    )


def mean_sizes(facts: Facts) -> Lines | None:
    """Chart the mean size of the sets over the partitions, or return None if fewer than two have one."""
    shown = [own for own in facts.partitions if own.method == facts.newest.method][-_MOST_PARTITIONS:]
    known = [index for index, own in enumerate(shown) if own.mean_size is not None]
    series = Series(
        [own.mean_size for own in shown], alerted=[index for index in known if "growing_sets" in shown[index].alerts]
    )
    captions = [name(own.partition_id) for own in shown]
    return Lines(range(len(shown)), captions, [series], are_shares=False) if len(known) > 1 else None


def thresholds(own: Mapping[str, Any]) -> Lines:
    """Chart one class's threshold over the partitions, from an item of `Facts.thresholds`."""
    captions = [name(partition) for partition in own["partitions"][-_MOST_PARTITIONS:]]
    return Lines(
        range(len(captions)), captions, [Series(own["thresholds"][-_MOST_PARTITIONS:], "second")], are_shares=False
    )


def set_sizes(sizes: Sizes, method: str) -> Rows:
    total = sum(sizes.rows.values())
    marks = []
    for least, most in _SIZE_BANDS:
        if rows := sum(rows for size, rows in sizes.rows.items() if least <= size <= (size if most is None else most)):
            caption = counted(least, "class") if least == most else f"{least} to {most}" if most else f"{least} or more"
            ink: Ink = "main" if method == "conformal" else "second"
            marks.append(Mark((caption if least else "Empty",), rows / total, percent(rows / total), ink=ink))
    return Rows("bars", marks, limit=1)


def imprecise(labelled: Labelled, method: str) -> Rows | None:
    """Chart how often the best guess and the set are right, in the rows whose set has several classes."""
    own = labelled.methods[method]
    if own.imprecise_accuracy is None or own.imprecise_coverage is None:
        return None
    guess = _dot("Best guess is right", own.imprecise_accuracy, None, "muted")
    held = _dot("Set holds the truth", own.imprecise_coverage, None, "main" if method == "conformal" else "second")
    return Rows("bars", [guess, held], limit=1)


def predicted(facts: Facts) -> Rows:
    """Chart the share of rows that each of the commonest predicted classes has."""
    shares = [(name(own.name), own.rows / facts.newest.rows_scored) for own in facts.predicted]
    marks = [Mark((caption,), share, percent(share), ink="muted") for caption, share in shares[:_MOST_BARS]]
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
    """Chart coverage, determinacy and utility against the discard, with a line at the discard in use."""
    inks: dict[str, Ink] = {
        "coverage": "main",
        "determinacy": "muted",
        "u80" if given.aim == "u80" else "u65": "second",
    }
    series = [Series([point[measure] for point in given.curve], ink) for measure, ink in inks.items()]
    discards = [point["discard"] for point in given.curve]
    captions = [f"{discard:.0%}" for discard in discards]
    return Lines(discards, captions, series, "Share of members discarded", rules=[given.discard])


def _dot(caption: str, share: Share, target: float | None, ink: Ink) -> Mark:
    return Mark((caption,), share.share, percent(share.share), (share.low, share.high), target, ink)

"""The part of a report's data that needs labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from batchcredal.report.facts import Group, Labelled, Measured, Month, Precision, Share
from batchcredal.report.shares import judged, opposite, pooled, shares, worst_first
from batchcredal.report.tables import MOST_PAIRS, Row, Tables, main_method, slice_of
from batchcredal.scorer.shortfalls import crowding_of
from batchcredal.vocabulary import GROUP_COLUMN, OWN_SLICES


def promised(run: Row, overall: Row) -> float | None:
    """Return the coverage that a run promised for the method of `overall`, or None if it promised none."""
    if run["calibration_id"] is None or overall["method"] == "point":
        return None
    if overall["method"] == "credal":
        return float(run["target"]) if run["is_tuned"] and run["tune"] == "coverage" else None
    return float(overall["class_target"] or run["target"])


def segments_in(slices: list[Row]) -> Iterable[str]:
    return dict.fromkeys(row["slice_column"] for row in slices if row["slice_column"] not in (None, *OWN_SLICES))


def labelled_results(tables: Tables, *, is_checked: bool) -> Labelled:
    last = tables.pooled[-1]
    method = main_method(last)
    methods = {name: _measured(tables, name) for name in dict.fromkeys([method, "credal", "point"])}
    measured = [run for run in tables.pooled if tables.overall[run["run_id"], method]["weight"]]
    segments = {
        name: own
        for name in segments_in(tables.pooled_slices)
        if (own := _segment(tables, name, methods[method].target))
    }

    def partitions_with(segment: str) -> list[str]:
        run_ids = {run_id for row in slice_of(tables.pooled_slices, method, segment) for run_id in row["run_ids"]}
        return [run["partition_id"] for run in tables.pooled if run["run_id"] in run_ids]

    return Labelled(
        partitions=[run["partition_id"] for run in tables.pooled],
        measured_partitions=[run["partition_id"] for run in measured],
        rows_scored=sum(run["rows_scored"] for run in measured),
        unknown_labels=sorted({label for run in tables.pooled for label in run["unknown_labels"]}),
        method=method,
        is_current=last["promise"] == tables.runs[-1]["promise"],
        is_checked=is_checked,
        per_class=method == "conformal" and last["per_class"],
        methods=methods,
        classes=_classes(tables, method),
        precision=_precision(tables, method),
        segments={name: own for name, own in segments.items() if name != GROUP_COLUMN},
        groups=_as_promised(tables, segments.get(GROUP_COLUMN, [])),
        segment_partitions={name: partitions_with(name) for name in segments},
    )


def automated_errors(slices: list[Row], names: list[str]) -> list[Share | None]:
    return list(map(opposite, _by_value(slice_of(slices, "conformal", "automated_as"), names, "accuracy")))


def confused_classes(tables: Tables) -> list[Row] | None:
    """Return the pairs of classes that are most often mistaken for each other, or None if labels cannot tell."""
    method = main_method(tables.pooled[-1])
    cells = [row for row in slice_of(tables.pooled_slices, method, "prediction", by_class=True) if row["weight"]]
    order = {row["class"]: position for position, row in enumerate(tables.pooled_classes)}
    pairs: dict[tuple[str, ...], float] = defaultdict(float)
    for row in cells:
        if row["class"] != row["slice_value"]:
            pairs[tuple(sorted([row["class"], row["slice_value"]], key=order.__getitem__))] += row["weight"]
    commonest = Counter(pairs).most_common(MOST_PAIRS)
    return (
        [{"class": one, "other_class": other, "rows": max(1, round(rows))} for (one, other), rows in commonest]
        if cells
        else None
    )


def months(tables: Tables) -> list[Month]:
    found = []
    for name, own in groupby(zip(tables.months, shares(tables.months), strict=True), key=lambda pair: pair[0]["month"]):
        groups = {row["class"]: Group(row["class"], coverage, round(row["target"], 9)) for row, coverage in own}
        if overall := groups.pop(None).coverage:
            found.append(
                Month(name, overall, [own for own in worst_first(judged([*groups.values()], None)) if own.is_short])
            )
    return found


def _measured(tables: Tables, method: str) -> Measured:
    overall = [(run, tables.overall[run["run_id"], method]) for run in tables.pooled]
    imprecise = [row for row in slice_of(tables.pooled_slices, method, "set_size") if int(row["slice_value"]) > 1]
    owed = [(target, own["weight"] or 0) for run, own in overall if (target := promised(run, own)) is not None]
    weight = sum(own for _, own in owed)
    return Measured(
        coverage=pooled(own for _, own in overall),
        target=round(sum(target * own for target, own in owed) / weight, 9)
        if weight
        else owed[-1][0]
        if owed
        else None,
        single_right=pooled(slice_of(tables.pooled_slices, method, "single_answer")),
        imprecise_coverage=pooled(imprecise),
        imprecise_accuracy=pooled(imprecise, "accuracy"),
    )


def _classes(tables: Tables, method: str) -> list[Group]:
    is_promised = tables.pooled[-1]["per_class"]
    alerted = _alerted(tables, "coverage")
    found = {row["class"]: row for row in slice_of(tables.pooled_slices, method, None, by_class=True)}
    coverages = shares([found.get(row["class"]) for row in tables.pooled_classes])
    groups = [
        Group(
            row["class"],
            own,
            row["target"] if is_promised else None,
            (None, row["class"]) in alerted,
            bool(crowding_of(row)),
        )
        for row, own in zip(tables.pooled_classes, coverages, strict=True)
    ]
    return judged(groups, tables.pooled[-1]["target"] if method == "conformal" else None)


def _segment(tables: Tables, segment: str, reference: float | None) -> list[Group]:
    method = main_method(tables.pooled[-1])
    targets = {row["class"]: row["target"] for row in tables.pooled_classes}
    cells = [row for row in slice_of(tables.pooled_slices, method, segment, by_class=True) if row["labelled"]]
    within = [Group(row["class"], own, targets[row["class"]]) for row, own in zip(cells, shares(cells), strict=True)]
    by_value = defaultdict(list)
    for row, group in zip(cells, judged(within, reference), strict=True):
        by_value[row["slice_value"]].append(group)
    values = [row for row in slice_of(tables.pooled_slices, method, segment) if row["labelled"]]
    groups = judged(
        [Group(row["slice_value"], own) for row, own in zip(values, shares(values), strict=True)], reference
    )
    return worst_first(replace(group, classes=worst_first(by_value[group.name])) for group in groups)


def _as_promised(tables: Tables, groups: list[Group]) -> list[Group]:
    """Give each group, or each class within it, its target and its alerts if it has a promise, and else no target."""
    per_class = tables.pooled[-1]["per_class"]
    promises = (row for row in tables.pooled_groups if not row["is_shared"])
    targets = {(row["group_name"], row["class"] if per_class else None): row["target_coverage"] for row in promises}
    alerted = _alerted(tables, "coverage")

    def marked(own: Group, cell: tuple[str | None, str | None]) -> Group:
        return replace(own, target=targets.get(cell), has_alert=cell in alerted)

    found = []
    for group in groups:
        classes = worst_first(marked(own, (group.name, own.name)) for own in group.classes)
        whole = marked(group, (group.name, None))
        found.append(replace(whole, classes=classes, has_alert=any(own.has_alert for own in [whole, *classes])))
    return worst_first(found)


def _precision(tables: Tables, method: str) -> list[Precision]:
    names = [row["class"] for row in tables.pooled_classes]
    guesses = _by_value(slice_of(tables.pooled_slices, method, "prediction"), names, "accuracy")
    singles = _by_value(slice_of(tables.pooled_slices, method, "single_answer"), names, "coverage")
    errors = automated_errors(tables.pooled_slices, names)
    limits = {row["class"]: row["max_error"] for row in tables.pooled_automation}
    alerted = _alerted(tables, "automation")
    return [
        Precision(name, guess, single, error, limits.get(name), (None, name) in alerted)
        for name, guess, single, error in zip(names, guesses, singles, errors, strict=True)
    ]


def _by_value(groups: list[Row], values: list[str], measure: str) -> list[Share | None]:
    found = {row["slice_value"]: row for row in groups}
    return shares([found.get(value) for value in values], measure)


def _alerted(tables: Tables, kind: str) -> set[tuple[str | None, str | None]]:
    """Return the group and the class of each alert of one kind in the pooled partitions."""
    run_ids = {run["run_id"] for run in tables.pooled}
    return {
        (row["group_name"], row["class"]) for row in tables.alerts if row["kind"] == kind and row["run_id"] in run_ids
    }

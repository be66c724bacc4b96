"""The findings beside the verdict: what happened, in which partition, and what to do next."""

from collections.abc import Iterator

from batchcredal.errors import listed
from batchcredal.report.facts import Facts, Finding, Group, Labelled, Partition, Trouble
from batchcredal.report.wording import ENDINGS, counted, duration, moment, percent, span, target
from batchcredal.vocabulary import PROMISES

# A smaller share of single answers is a concern, since sets that hold every class would keep any promise.
_FEW_SINGLE_ANSWERS = 0.1
_MANY_REJECTS = 0.05  # of the latest partition's rows
# A class that misses this many times as often as promised, such as 85% against 90%, is a concern without an alert.
_FAR_SHORT_BY = 1.5
# If the interval of coverage reaches further than this below the target, there are too few labels to judge by.
_WIDEST_DOUBT = 0.1
# An alert about a partition that has no labels counts for this many partitions, or until later ones have labels.
_AWAITED_PARTITIONS = 28
# Labels clear such an alert only if the interval of the partition's coverage is no wider than this.
_WIDEST_TELLING_INTERVAL = 0.2
# The verdict is not green if more partitions than this have come since the last labels, or if they leave out a class
# that has this many automated rows, or this share of the predictions, in the latest partition.
_MOST_UNLABELLED_PARTITIONS = 14
_MANY_AUTOMATED = 30
_COMMON_SHARE = 0.05
_MOST_QUOTED = 2  # how many alerts' messages one finding quotes

_CATCHING_UP = "The thresholds will make up for it in the partitions to come. An alert fires if they do not."
_UPSTREAM = (
    "Ask whoever supplies the data whether units, codes or missing values have changed. If it is a fault, have it "
    "mended and run the partition again. If the world has changed, calibrate on recent rows. Until labels show that "
    "the promises hold, treat those automated rows with caution."
)


def all_findings(facts: Facts) -> Iterator[Finding]:
    """Yield the findings. Among those of one tone, the first is the one that the headline mentions."""
    labelled = facts.labelled if facts.labelled and facts.labelled.is_current else None
    yield from _training_rows(facts, labelled)
    if labelled:
        yield from _labels(facts, labelled)
        yield from _automated_errors(facts, labelled)
        yield from _coverage(facts, labelled)
        yield from _unchecked(facts, labelled)
    elif troubles := [own for kind in PROMISES for own in broken(facts, kind)]:
        advice = "Unless the change to the job was made to mend this, treat it as standing until new labels arrive."
        yield Finding("Earlier labels", "watch", _quoted(troubles), advice, "alerts", "those showed a broken promise")
    yield from _runs(facts)
    yield from _changes(facts)
    yield from _sets(facts)
    yield from _checks(facts)


def broken(facts: Facts, kind: str) -> list[Trouble]:
    """Return the promises of one kind that raised an alert in a pooled partition, with the latest first."""
    pooled = facts.labelled.partitions if facts.labelled else []
    found = [own for own in facts.troubles if own.kind == kind and own.partitions[-1] in pooled]
    return sorted(found, key=lambda own: -pooled.index(own.partitions[-1]))


def far_short_classes(labelled: Labelled) -> list[Group]:
    return [
        own
        for own in labelled.promised
        if own.is_short and own.target and own.coverage and 1 - own.coverage.share >= _FAR_SHORT_BY * (1 - own.target)
    ]


def has_too_few_labels(labelled: Labelled) -> bool:
    coverage = labelled.main.coverage
    return coverage is None or coverage.low < (labelled.main.target or 0) - _WIDEST_DOUBT


def _quoted(troubles: list[Trouble]) -> str:
    """Quote the latest alerts of the first few troubles, and name the others."""
    sentences = []
    for own in troubles[:_MOST_QUOTED]:
        since = f" It began with partition {own.latest.continues}." if own.latest.continues else ""
        where = own.latest.partition_id
        sentences.append(f"{where}: " * bool(where) + own.latest.message + since)
    if others := troubles[_MOST_QUOTED:]:
        names = list(dict.fromkeys(own.subject for own in others if own.subject is not None))
        sentences.append(
            f"The page lists {counted(len(others), 'more alert')}" + f", about {listed(names, 6)}" * bool(names) + "."
        )
    return " ".join(sentences)


def _training_rows(facts: Facts, labelled: Labelled | None) -> Iterator[Finding]:
    shown = {facts.newest.partition_id, *(labelled.partitions if labelled else [])}
    if suspects := [own.partition_id for own in facts.partitions if own.looks_trained_on and own.partition_id in shown]:
        text = (
            f"The source of {span(suspects)} seems to hold rows that the model was trained on: it holds many of the "
            "calibration rows, or the model makes far fewer errors on it than on those. The model has memorised its "
            "training rows, so every figure here looks better than it will be on new rows."
        )
        advice = (
            "Point the job's source at rows that are new to the model, or leave the training rows out of its labels."
        )
        yield Finding("Training rows", "watch", text, advice, "coverage", "the source seems to hold training rows")


def _labels(facts: Facts, labelled: Labelled) -> Iterator[Finding]:
    pooled = [own for own in facts.partitions if own.partition_id in labelled.partitions]
    if unknown := facts.unused_labels["unknown"]:
        share = unknown / sum(own.rows_labelled for own in pooled)
        text = (
            f"In {span(labelled.partitions)}, {counted(unknown, 'label')} ({percent(share)}) named no class of the "
            f"model: {listed(labelled.unknown_labels)}. They count as misses."
        )
        advice = "If they are misspelt, correct the labels. If they are a new class, train a model that knows it."
        is_most = share > 0.5
        clause = "most labels name no class of the model" if is_most else "some labels name no class of the model"
        yield Finding("Labels", "bad" if is_most else "watch", text, advice, "coverage", clause)
    if unfair := [own.partition_id for own in pooled if own.coverage is None]:
        text = (
            f"The coverage of {span(unfair)} is unknown. A whole kind of row has no labels there: the automated rows, "
            "the other single answers, or the rest. The rows that people review are not typical of the others."
        )
        advice = "Have the rows of the view audit_sample labelled, and some from all along review_queue."
        is_concern = pooled[-1].coverage is None and bool(labelled.measured_partitions)
        doubt = "the latest labels leave coverage unknown" if is_concern else None
        yield Finding("Labels", "watch" if pooled[-1].coverage is None else "neutral", text, advice, "coverage", doubt)


def _automated_errors(facts: Facts, labelled: Labelled) -> Iterator[Finding]:
    advice = (
        "Stop acting on these rows, and have those that were acted on looked at. Set the class's class_max_error to 0 "
        "until the job has been calibrated on recent rows."
    )
    # An alert stands until that class's automated rows have labels again, for as long as it is still automated.
    last_checked = {own.name: own.last_checked for own in facts.automation if not own.why_never}
    since_change = [own.partition_id for own in _since_last_change(facts)]
    standing = [
        own
        for own in facts.troubles
        if own.kind == "automation"
        and own.partitions[-1] in since_change
        and own.partitions[-1] == last_checked.get(str(own.subject))
    ]
    if standing:
        clause = "automated rows are wrong more often than promised"
        yield Finding("Automation", "bad", _quoted(standing), advice, "automation", clause)
    elif troubles := broken(facts, "automation"):
        clause = "automated rows were recently wrong too often"
        yield Finding("Automation", "watch", _quoted(troubles), advice, "automation", clause)
    elif over := [own for own in labelled.automated if own[1].low > own[2]]:
        worst, error, limit = over[0]
        text = (
            f"In {span(labelled.partitions)}, {percent(error.share)} of {counted(error.rows, 'labelled row')} "
            f'automated as "{worst.name}" were wrong, against a limit of {target(limit)}. That may still be chance.'
        )
        clause = "automated rows may be wrong too often"
        yield Finding("Automation", "watch", text, "Label more of them, by raising audit.", "automation", clause)


def _coverage(facts: Facts, labelled: Labelled) -> Iterator[Finding]:
    if troubles := broken(facts, "coverage"):
        is_standing = troubles[0].partitions[-1] == (labelled.measured_partitions or labelled.partitions)[-1]
        advice = "Check that the labels are right. If they are, calibrate on recent rows, or train the model again."
        classes_first = sorted(troubles, key=lambda own: own.subject is None)
        yield Finding("Coverage", "bad" if is_standing else "watch", _quoted(classes_first), advice, "coverage")
    elif (overall := labelled.main.coverage) and (promised := labelled.main.target) and overall.high < promised:
        text = (
            f"In {span(labelled.measured_partitions)}, the sets held the true class in {percent(overall.share)} of the "
            f"labelled rows, against {target(promised)}. The labels are too many for that to be chance."
        )
        advice = _CATCHING_UP if facts.adapts else "Calibrate on more rows, and on recent ones."
        yield Finding("Coverage", "watch", text, advice, "coverage")
    elif short := [(own, own.coverage) for own in labelled.promised if own.is_short and own.coverage]:
        figures = ", ".join(f'"{own.name}" {percent(coverage.share)}' for own, coverage in short[:4])
        where = span(labelled.measured_partitions)
        text = f"In {where}, coverage is below its target for {figures}{', and more' * (len(short) > 4)}."
        advice = "With few calibration rows, it can land this low by chance. More of them would bring it nearer."
        advice = _CATCHING_UP if facts.adapts else advice
        yield Finding("Coverage", "watch" if far_short_classes(labelled) else "neutral", text, advice, "classes")
    credal = labelled.methods["credal"]
    if credal.target is not None and credal.coverage is not None:
        text = (
            f"They are tuned to promise {target(credal.target)} too, and held the true class in "
            f"{percent(credal.coverage.share)} of the labelled rows."
        )
        yield Finding("Credal sets", "neutral", text, evidence="coverage")


def _since_last_change(facts: Facts) -> list[Partition]:
    return facts.partitions[max([0, *(index for index, own in enumerate(facts.partitions) if own.is_changed)]) :]


def _unchecked(facts: Facts, labelled: Labelled) -> Iterator[Finding]:
    """Find what the labels cannot vouch for: many later partitions, or an answer whose rows have none."""
    last = [own.partition_id for own in facts.partitions].index(labelled.partitions[-1])
    if len(later := facts.partitions[last + 1 :]) > _MOST_UNLABELLED_PARTITIONS:
        text = f"The last labels are those of {labelled.partitions[-1]}. {len(later):,} partitions have come since."
        advice = "If labels usually come sooner, find out why they have stopped, and run batchcredal evaluate."
        yield Finding("Labels", "neutral", text, advice, "runs", f"the last {len(later):,} partitions have no labels")
    if has_too_few_labels(labelled):
        return
    measured = {own.name for own, _, _ in labelled.automated}
    names = [own.name for own in facts.automation if own.rows >= _MANY_AUTOMATED and own.name not in measured]
    common = {own.name for own in facts.predicted if own.rows >= _COMMON_SHARE * facts.newest.rows_scored}
    names += [str(own.name) for own in labelled.classes if own.target and not own.coverage and own.name in common]
    if names := list(dict.fromkeys(names)):
        text = f"The labels of {span(labelled.partitions)} cannot show whether the promises hold for {listed(names)}."
        advice = "Have some of the rows with that prediction labelled, including those of audit_sample."
        yield Finding("Labels", "neutral", text, advice, "precision", f"it cannot be checked for {listed(names, 2)}")


def _runs(facts: Facts) -> Iterator[Finding]:
    newest = facts.newest
    where = span([newest.partition_id])
    text = f"Published {moment(newest.finished_at)}, {duration(facts.made_at - newest.finished_at)} before this report."
    text += " Later partitions are left out." * (not facts.is_latest)
    if recent := [failure for failure in facts.failures if failure.is_recent]:
        at = f" at partition {recent[0].partition_id}" if recent[0].partition_id else ""
        text += f" The last attempt{at} {ENDINGS[recent[0].status]}, and published nothing."
        advice = "Ask whoever runs the job. The command batchcredal status says why."
        yield Finding("Freshness", "watch", text, advice, "runs", "a recent attempt did not finish")
    elif facts.failures:
        text += f" The last attempt did not finish for {counted(len(facts.failures), 'earlier partition')}."
        yield Finding("Freshness", "neutral", text, evidence="runs")
    else:
        yield Finding("Freshness", "neutral", f"{text} No failed attempt is outstanding.")
    read = newest.rows_scored + newest.rows_rejected
    if newest.rows_rejected and newest.rows_rejected >= _MANY_REJECTS * read:
        share = percent(newest.rows_rejected / read)
        text = (
            f"{newest.rows_rejected:,} of {counted(read, 'row')} in {where} have no answer, and are in no other figure."
        )
        advice = "Have their faults mended upstream, and run the partition again. Until then they need a person."
        yield Finding("Rejected rows", "watch", text, advice, "rejects", f"{share} of the latest rows were rejected")
    if not newest.rows_scored:
        text = f"No rows were scored in {where}."
        yield Finding("Answers", "watch", text, "Check what writes the source.", None, "the latest run scored no rows")


def _changes(facts: Facts) -> Iterator[Finding]:
    """Find the alerts about changed rows in the latest partition, and in those that labels have not yet cleared."""
    partitions = facts.partitions
    measured = [
        index
        for index, own in enumerate(partitions)
        if own.coverage and own.coverage.high - own.coverage.low <= _WIDEST_TELLING_INTERVAL
    ]
    start = max(0, min([len(partitions) - _AWAITED_PARTITIONS, *measured[-1:]]))
    awaited = {partitions[index].partition_id for index in set(range(start, len(partitions))).difference(measured)}
    changes = [own for own in facts.troubles if own.kind not in (*PROMISES, "unknown_labels")]
    if latest := [own for own in changes if own.partitions[-1] == facts.newest.partition_id]:
        # What has only just begun comes before what has been so for long.
        text = _quoted(sorted(latest, key=lambda own: own.latest.continues is not None))
        yield Finding("Changed rows", "watch", text, _UPSTREAM, "alerts", "the latest run raised an alert")
    elif unchecked := [own for own in changes if awaited.intersection(own.partitions)]:
        text = _quoted(unchecked) + " No labels have shown yet whether the promises held."
        yield Finding("Changed rows", "watch", text, _UPSTREAM, "alerts", "an alerted partition still awaits labels")
    elif facts.alerts:
        last = span([facts.alerts[0].partition_id])
        yield Finding(
            "Alerts", "neutral", f"{len(facts.alerts):,} fired in all, most recently in {last}.", evidence="alerts"
        )
    else:
        yield Finding("Alerts", "neutral", "None has fired.")


def _sets(facts: Facts) -> Iterator[Finding]:
    newest = facts.newest
    if newest.single_share is not None:
        text = (
            f"Of {counted(newest.rows_scored, 'row')} in {span([newest.partition_id])}, {percent(newest.single_share)} "
            f"got a single answer. A set holds {facts.set_sizes[newest.method].mean:.1f} classes on average."
        )
        if newest.empty_share:
            text += (
                f" In {percent(newest.empty_share)}, no class was likely enough, and those are not counted as answers."
            )
        if newest.single_share < _FEW_SINGLE_ANSWERS:
            advice = "Improve the model, or lower the coverage."
            yield Finding("Answers", "watch", text, advice, "sizes", "few rows get a single answer")
        else:
            yield Finding("Answers", "neutral", text, evidence="sizes")
    if unseen := sum(own.rows for own in facts.unseen_groups):
        text = (
            f"{percent(unseen / newest.rows_scored)} of the latest rows are in groups that calibration never saw, "
            f"and so have no promise of their own: {listed([own.name for own in facts.unseen_groups], 4)}."
        )
        advice = "If the values are misspelt or missing, have them mended. Otherwise add calibration rows for them."
        is_many = unseen >= _COMMON_SHARE * newest.rows_scored
        clause = "many rows are in groups without a promise" if is_many else None
        yield Finding("New groups", "watch" if is_many else "neutral", text, advice, None, clause)
    if facts.unpromised_groups:
        yield Finding("Small groups", "neutral", facts.unpromised_groups)
    for message in facts.crowded_classes:
        yield Finding("Crowded sets", "watch", message, None, "sizes", "a class is in nearly every set")


def _checks(facts: Facts) -> Iterator[Finding]:
    if facts.checks_off:
        names = " and ".join(facts.checks_off)
        text = f"The job's {names} alerts are turned off, so a problem of that kind would not have raised one."
        advice = "Turn them on under [alerts], unless that is intended."
        yield Finding("Checks", "neutral", text, advice, None, f"{names} alerts are turned off")
    if facts.ignored_features:
        yield Finding("Checks", "neutral", f"No alert watches {listed(facts.ignored_features)}.", evidence="features")

"""Judge, in plain words, whether a job is keeping its promises.

A shortfall counts as a broken promise only if it raised an alert. The alerts allow for the calibration sample's error
and for the number of checks, and a confidence interval does neither. The verdict is green only if nothing in `findings`
gives cause for doubt.
"""

from batchcredal.errors import listed
from batchcredal.report.facts import Facts, Labelled, Tone, Verdict
from batchcredal.report.findings import all_findings, broken, far_short_classes, has_too_few_labels
from batchcredal.report.wording import counted, percent, span, target

# With fewer labels than this, it may be mere chance that one kind of row has none.
_FEW_LABELS = 30
_WORST_FIRST: list[Tone] = ["bad", "watch", "neutral", "good"]


def judge(facts: Facts) -> Verdict:
    findings = sorted(all_findings(facts), key=lambda finding: _WORST_FIRST.index(finding.tone))
    tone, headline = _promise(facts)
    if concern := next((finding for finding in findings if finding.clause), None):
        if concern.tone == "bad":
            clause = str(concern.clause)
            headline = clause[0].upper() + clause[1:] + ", and coverage falls short" * (tone == "bad")
        elif tone != "bad":
            headline = f"{headline}, {'but' if tone == 'good' else 'and'} {concern.clause}"
        tone = min(tone, concern.tone, key=_WORST_FIRST.index)
    return Verdict(tone, headline, _summary(facts), findings)


def _promise(facts: Facts) -> tuple[Tone, str]:
    """Return the tone and the headline that say whether the promise of coverage is being kept."""
    labelled = facts.labelled
    if facts.newest.target is None:
        return "neutral", "This job makes no promise of coverage"
    if labelled is None:
        return "neutral", "There are no labels yet to check the promise"
    if not labelled.is_current:
        return "neutral", "The job has changed since the last labels"
    if troubles := broken(facts, "coverage"):
        last = (labelled.measured_partitions or labelled.partitions)[-1]
        if not (standing := [own.subject for own in troubles if own.partitions[-1] == last]):
            return "watch", "The promise was missed recently, though not in the latest labels"
        which = "" if None in standing else f" for {listed(standing, 2)}"
        return "bad", f"The promise is not being kept{which}"
    return _unbroken_promise(facts, labelled)


def _unbroken_promise(facts: Facts, labelled: Labelled) -> tuple[Tone, str]:
    coverage = labelled.main.coverage
    promised = labelled.main.target
    assert promised is not None
    pooled = [own for own in facts.partitions if own.partition_id in labelled.partitions]
    if any(own.looks_trained_on for own in pooled):
        return "watch", "The promise cannot be checked on these rows"
    if coverage is None and sum(own.rows_labelled for own in pooled) >= _FEW_LABELS:
        return "watch", "Coverage is unknown"
    if coverage is not None and coverage.high < promised:
        return "watch", "Coverage is below its target" + (", though no alert has fired" if labelled.is_checked else "")
    if short := far_short_classes(labelled):
        return "watch", f"Coverage is below its target for {listed([own.name for own in short], 2)}"
    if coverage is None or has_too_few_labels(labelled):
        return "neutral", "There are too few labels to check the promise"
    if not labelled.is_checked and labelled.per_class:
        return "neutral", "Overall coverage is in line with the promise"
    is_met = coverage.share >= promised and not any(own.is_short or not own.coverage for own in labelled.promised)
    return "good", "The promise is being kept" if is_met else "Coverage is in line with the promise"


def _summary(facts: Facts) -> str:
    labelled = facts.labelled
    targets = facts.targets
    if not targets:
        promise = "The job has no calibration, so its sets show where the model is torn, and have no target."
    else:
        how_often = f"at least {target(targets[0])} of the time"
        if len(targets) > 1:
            how_often += f", and up to {target(targets[-1])} for some classes"
        promise = f"The job promises that a row's set of answers holds the true class {how_often}."
        promise += " Its thresholds follow the labels, so that is an average over many partitions." * facts.adapts
    if labelled is None:
        return f"{promise} How often the sets are right can be measured once the true classes, or labels, arrive."
    if (coverage := labelled.main.coverage) is None:
        return f"{promise} The labels of {span(labelled.partitions)} cannot show how often they do."
    earlier = "Its" if labelled.is_current else "Under an earlier model or earlier settings, its"
    measured = (
        f"{earlier} sets held the true class in {percent(coverage.share)} of "
        f"{counted(coverage.rows, 'labelled row')}, from {span(labelled.measured_partitions)}."
    )
    return " ".join([promise, measured, *_caveats(facts, labelled)])


def _caveats(facts: Facts, labelled: Labelled) -> list[str]:
    coverage = labelled.main.coverage
    promised = labelled.main.target
    assert coverage is not None
    caveats = []
    if promised is not None and coverage.share < promised <= coverage.high and not broken(facts, "coverage"):
        caveats.append("The gap is within the margin of error.")
    # Where over a tenth of the rows have no label, the labelled ones may not be typical.
    if coverage.rows < 0.9 * labelled.rows_scored:
        share = percent(coverage.rows / labelled.rows_scored)
        caveats.append(f"Only {share} of those rows have a label, and they are weighted to stand for the others.")
    if labelled.per_class and (unchecked := [own.name for own in labelled.classes if own.coverage is None]):
        caveats.append(f"They cannot show the coverage of {listed(unchecked, 4)}.")
    last = [partition.partition_id for partition in facts.partitions].index(labelled.partitions[-1])
    if waiting := sum(partition.rows_scored > 0 for partition in facts.partitions[last + 1 :]):
        caveats.append(f"Labels are awaited for {counted(waiting, 'later partition')}.")
    return caveats

"""Judge, in plain words, whether a job is keeping its promises of coverage and of automation.

A shortfall counts as a broken promise only if it raised an alert. The alerts allow for the calibration sample's error
and for the number of checks, and a confidence interval does neither.
"""

from batchcredal.errors import listed
from batchcredal.report.facts import Facts, Finding, FiredAlert, Labelled, Tone, Verdict
from batchcredal.report.wording import ALERT_KINDS, ENDINGS, counted, duration, moment, percent, span, target

# If the interval of coverage reaches further than this below the target, there are too few labels to judge by.
_WIDEST_DOUBT = 0.1
# A smaller share of single answers is a concern, since sets that hold every class would keep any promise.
_FEW_SINGLE_ANSWERS = 0.1
# Alerts count as recent in this many of the latest partitions.
_RECENT_PARTITIONS = 7


def judge(facts: Facts) -> Verdict:
    tone, headline = _promise(facts)
    automation = _automation(facts)
    if automation.tone == "bad":
        failing = "Automated rows are wrong more often than promised"
        tone, headline = "bad", f"{failing}, and coverage falls short" if tone == "bad" else failing
    if tone != "bad" and (concern := _concern(facts)):
        headline = f"{headline}, {'but' if tone == 'good' else 'and'} {concern}"
        tone = "watch"
    crowded = [Finding("Crowded sets", "watch", message) for message in facts.crowded_classes]
    findings = [automation, _answers(facts), *crowded, *_credal_promise(facts), _alerts(facts), _freshness(facts)]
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
    if broken := _broken(facts, labelled):
        latest = [alert.class_name for alert in broken if alert.partition_id == labelled.partitions[-1]]
        if not latest:
            return "watch", "The promise was missed recently, though not in the latest labels"
        which = "" if None in latest else f" for {counted(len(latest), 'class')}"
        return "bad", f"The promise is not being kept{which}"
    coverage = labelled.main.coverage
    promised = labelled.main.target
    assert promised is not None
    if coverage.high < promised:
        return "watch", "Coverage is below its target" + (", though no alert has fired" if labelled.is_checked else "")
    if coverage.low < promised - _WIDEST_DOUBT:
        return "neutral", "There are too few labels to check the promise"
    if not labelled.is_checked and labelled.per_class:
        return "neutral", "Overall coverage is in line with the promise"
    return "good", "The promise is being kept" if coverage.share >= promised else "Coverage is in line with the promise"


def _concern(facts: Facts) -> str | None:
    """Return a clause for the headline about the most serious problem apart from the promise, if there is one."""
    if any(failure.is_recent for failure in facts.failures):
        return "a recent attempt did not finish"
    if facts.newest.single_share is None:
        return "the latest run scored no rows"
    if _automation(facts).tone == "watch":
        return "automated rows may be wrong too often"
    if facts.newest.alerts:
        return "the latest run raised an alert"
    if facts.newest.single_share < _FEW_SINGLE_ANSWERS:
        return "few rows get a single answer"
    return "a class is in nearly every set" if facts.crowded_classes else None


def _broken(facts: Facts, labelled: Labelled) -> list[FiredAlert]:
    """Return the coverage alerts of the pooled partitions."""
    return [alert for alert in facts.alerts if alert.kind == "coverage" and alert.partition_id in labelled.partitions]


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
    if labelled is None:
        return f"{promise} How often the sets are right can be measured once the true classes, or labels, arrive."
    coverage = labelled.main.coverage
    earlier = "Its" if labelled.is_current else "Under an earlier model or earlier settings, its"
    measured = (
        f"{earlier} sets held the true class in {percent(coverage.share)} of "
        f"{counted(coverage.rows, 'labelled row')}, from {span(labelled.partitions)}."
    )
    return " ".join([promise, measured, *_caveats(facts, labelled)])


def _caveats(facts: Facts, labelled: Labelled) -> list[str]:
    coverage = labelled.main.coverage
    promised = labelled.main.target
    caveats = []
    if broken := _broken(facts, labelled):
        names = dict.fromkeys(alert.class_name for alert in broken if alert.class_name is not None)
        nights = len({alert.partition_id for alert in broken})
        where = f" in {nights} of them" if len(labelled.partitions) > 1 else ""
        scopes = ["overall"] if any(alert.class_name is None for alert in broken) else []
        scopes += [f"for {'the class' if len(names) == 1 else 'the classes'} {listed(names, 4)}"] if names else []
        caveats.append(f"Coverage alerts fired{where}, {' and '.join(scopes)}.")
    elif promised is not None and coverage.share < promised <= coverage.high:
        caveats.append("The gap is within the margin of error.")
    elif promised is not None and coverage.share < promised and labelled.is_checked:
        caveats.append("The gap is too small for an alert, which allows for chance in the calibration rows too.")
    if promised is not None and not labelled.is_checked:
        caveats.append("Coverage alerts were turned off, so a shortfall would not have raised one.")
    # Where over a tenth of the rows have no label, the labelled ones may not be typical.
    if coverage.rows < 0.9 * labelled.rows_scored:
        share = percent(coverage.rows / labelled.rows_scored)
        caveats.append(f"Only {share} of those rows have a label, and the others may differ.")
    last = [partition.partition_id for partition in facts.partitions].index(labelled.partitions[-1])
    if waiting := sum(partition.rows_scored > 0 for partition in facts.partitions[last + 1 :]):
        caveats.append(f"Labels are awaited for {counted(waiting, 'later partition')}.")
    return caveats


def _automation(facts: Facts) -> Finding:
    """Say how much is automated, and name the class whose error is the furthest towards or beyond its limit."""
    newest = facts.newest
    if not facts.automation:
        return Finding("Automation", "neutral", "This run has no thresholds for it, so every row needs review.")
    text = f"{newest.rows_automated:,} of {counted(newest.rows_scored, 'row')} can be acted on without review."
    if never := [own.name for own in facts.automation if own.why_never]:
        text += f" {listed(never, 4)} {'is' if len(never) == 1 else 'are'} never automated."
    labelled = facts.labelled
    if not (labelled and labelled.is_current and labelled.automated):
        return Finding(
            "Automation", "neutral", text + " No automated row has a label yet." * bool(newest.rows_automated)
        )
    worst, error, limit = labelled.automated[0]
    text += (
        f' Of {counted(error.rows, "labelled row")} automated as "{worst.name}", {percent(error.share)} were wrong, '
        f"against a limit of {target(limit)}."
    )
    is_failing = any(a.kind == "automation" and a.partition_id == labelled.partitions[-1] for a in facts.alerts)
    return Finding(
        "Automation", "bad" if is_failing else "watch" if worst.has_alert or error.low > limit else "neutral", text
    )


def _answers(facts: Facts) -> Finding:
    newest = facts.newest
    where = span([newest.partition_id])
    if newest.single_share is None:
        return Finding("Answers", "watch", f"No rows were scored in {where}.")
    text = f"Of {counted(newest.rows_scored, 'row')} in {where}, {percent(newest.single_share)} got a single answer."
    text += f" A set holds {facts.set_sizes[newest.method].mean:.1f} classes on average."
    if newest.rows_rejected:
        text += f" Another {counted(newest.rows_rejected, 'row')} could not be scored."
    return Finding("Answers", "neutral", text)


def _credal_promise(facts: Facts) -> list[Finding]:
    if facts.labelled is None or (credal := facts.labelled.methods["credal"]).target is None:
        return []
    is_broken = any(alert.method == "credal" for alert in _broken(facts, facts.labelled))
    text = (
        f"They are tuned to promise {target(credal.target)} too, and held the true class in "
        f"{percent(credal.coverage.share)} of the labelled rows." + (" That raised an alert." if is_broken else "")
    )
    return [Finding("Credal sets", "bad" if is_broken else "neutral", text)]


def _alerts(facts: Facts) -> Finding:
    if not facts.alerts:
        return Finding("Alerts", "neutral", "None has fired.")
    names = [partition.partition_id for partition in facts.partitions]
    start = max(0, len(names) - _RECENT_PARTITIONS)
    if facts.labelled and facts.labelled.is_current:
        start = min(start, names.index(facts.labelled.partitions[0]))
    recent = [alert for alert in facts.alerts if alert.partition_id in names[start:]]
    earlier = f" {len(facts.alerts) - len(recent):,} fired earlier." if len(recent) < len(facts.alerts) else ""
    if not recent:
        return Finding("Alerts", "neutral", f"None fired in {span(names[start:])}.{earlier}")
    kinds = "; ".join(words.lower() for kind, words in ALERT_KINDS.items() if kind in {alert.kind for alert in recent})
    return Finding("Alerts", "watch", f"{len(recent):,} fired in {span(names[start:])} ({kinds}).{earlier}")


def _freshness(facts: Facts) -> Finding:
    published = facts.newest.finished_at
    text = f"Published {moment(published)}, {duration(facts.made_at - published)} before this report."
    if not facts.is_latest:
        text += " Later partitions are left out."
    if recent := [failure for failure in facts.failures if failure.is_recent]:
        where = f" at partition {recent[0].partition_id}" if recent[0].partition_id else ""
        text += f" The last attempt{where} {ENDINGS[recent[0].status]}, and published nothing."
    elif facts.failures:
        text += f" The last attempt did not finish for {counted(len(facts.failures), 'earlier partition')}."
    else:
        text += " No failed attempt is outstanding."
    return Finding("Freshness", "watch" if recent else "neutral", text)

"""Just enough of Airflow to import a DAG file and run its tasks, since Airflow needs an environment of its own."""

import inspect
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter
from types import SimpleNamespace


class AirflowFailException(Exception):
    """Fails a task with no retry."""


@dataclass(eq=False)
class Task:
    function: Callable
    trigger_rule: str
    upstream: list[Task] = field(default_factory=list)

    def __rshift__(self, later):
        later.upstream.append(self)
        return later

    def __rrshift__(self, earlier):
        self.upstream += earlier
        return self


class Airflow:
    def __init__(self, dag_file, monkeypatch, exceptions_module):
        """Only `exceptions_module` has AirflowFailException, which moved in Airflow 3.2."""
        self._tasks = []
        self._retries = 0
        modules = {
            "airflow.sdk": SimpleNamespace(dag=self._dag, task=self._task),
            "airflow.exceptions": SimpleNamespace(),
            "airflow.sdk.exceptions": SimpleNamespace(),
        }
        modules[exceptions_module].AirflowFailException = AirflowFailException
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        runpy.run_path(str(dag_file))

    def run(self, **context):
        """Returns each task's final state. As in Airflow, the context of a run with no logical date has no `ds`."""
        states = {}
        for task in TopologicalSorter({task: task.upstream for task in self._tasks}).static_order():
            have_succeeded = all(states[earlier] == "success" for earlier in task.upstream)
            may_start = {"all_success": have_succeeded, "all_done": True}[task.trigger_rule]
            states[task] = self._attempt(task.function, context) if may_start else "upstream_failed"
        return {task.function.__name__: state for task, state in states.items()}

    def _attempt(self, function, context):
        arguments = {name: context[name] for name in inspect.signature(function).parameters if name in context}
        for _ in range(1 + self._retries):
            try:
                function(**arguments)
            except AirflowFailException:
                break
            except Exception:
                continue
            return "success"
        return "failed"

    def _dag(self, *, default_args, **schedule):
        self._retries = default_args["retries"]
        return lambda body: body

    def _task(self, function=None, *, trigger_rule="all_success"):
        if function is None:
            return partial(self._task, trigger_rule=trigger_rule)

        def add_to_dag():
            self._tasks.append(Task(function, trigger_rule))
            return self._tasks[-1]

        return add_to_dag

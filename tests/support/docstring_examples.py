"""Running the examples in the docstrings of the public names."""

import doctest

import batchcredal


def assert_examples_run(name):
    """They expect a working directory in which `batchcredal demo churn` has been run."""
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for examples in doctest.DocTestFinder().find(getattr(batchcredal, name), name, globs={}):
        runner.run(examples)
    assert (runner.tries > 0, runner.failures) == (True, 0)

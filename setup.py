"""The one setting that pyproject.toml cannot express: the packages under src/, and two that lie outside it."""

from setuptools import find_packages, setup

setup(packages=[*find_packages("src"), "batchcredal.schemas", "batchcredal.sql"])

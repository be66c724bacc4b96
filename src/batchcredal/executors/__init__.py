"""The executors, which carry out the steps that go through every row: on this machine, or on Spark."""

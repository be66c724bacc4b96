"""Where the steps that go through every row are run: on this machine, or on Spark."""

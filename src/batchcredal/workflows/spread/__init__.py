"""The steps of a job that go through every row, spread over a Spark cluster. Import them only where Spark runs."""

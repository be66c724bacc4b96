"""The executor that runs a job's steps on a Spark cluster. Only `session` can be imported without PySpark."""

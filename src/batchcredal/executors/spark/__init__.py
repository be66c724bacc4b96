"""Running those steps on a Spark cluster. Only `session` can be imported without Spark."""

"""Running Python functions on Spark. Nothing here knows what a job is."""

"""The steps of a job, wired together."""

"""Paths, atomic writes and locks, for files on this machine and on S3."""

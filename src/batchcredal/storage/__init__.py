"""Where files lie: on this machine, or on S3."""

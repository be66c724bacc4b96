"""The job file: TOML in, frozen settings out."""

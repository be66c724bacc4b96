"""Opening users' tables, and reading them in chunks."""

"""One module for each command, which puts its steps in order."""

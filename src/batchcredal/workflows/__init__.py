"""The workflows: one module for each command, which calls the command's steps in order."""

"""The results: staging them, committing them, and reading them back."""

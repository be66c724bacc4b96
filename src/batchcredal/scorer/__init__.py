"""Arrow chunks in, Arrow chunks out. No files and no database."""

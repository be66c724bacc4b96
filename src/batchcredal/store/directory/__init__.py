"""The store that is a directory of Parquet files."""

"""Reading CSV files, by way of a Parquet copy of their text."""

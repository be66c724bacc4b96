"""Reading CSV files, in three stages.

1. `file` and `header` find a file's header and its delimiter.
2. `to_parquet` copies its rows to a temporary Parquet file in which every column is text, unless `quick_reading`
   could parse all the model's numbers. From then on, the table is opened as any Parquet table is.
3. `types` writes the SQL that converts each column of text, according to how the job uses it. It builds on `text`,
   for numbers and missing values, and on `display_formats`, for numbers such as $1,284.02.

docs/csv.md states the rules for users.
"""

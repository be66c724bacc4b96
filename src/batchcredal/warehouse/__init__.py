"""Sources and the results store. The only user of DuckDB."""

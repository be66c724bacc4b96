"""The tables and views that both stores have."""

"""Takes published results to PostgreSQL and to Delta tables, and alerts and failures to a webhook."""

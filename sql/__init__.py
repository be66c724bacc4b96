"""The SQL that the product runs, installed as `batchcredal.sql`."""

"""JSON Schemas of the job file and the model manifest, installed as `batchcredal.schemas`."""

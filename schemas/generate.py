"""Write the JSON Schemas in this folder from the classes that validate the real files, and the tables' contract."""

import json
from dataclasses import asdict
from pathlib import Path

from batchcredal.job.settings import Job
from batchcredal.model.manifest import Manifest
from batchcredal.store.schema.public_tables import macros, public_tables
from batchcredal.store.schema.results_schema import FORMAT_VERSION


def schema_texts() -> dict[str, str]:
    models = {"job.schema.json": Job, "manifest.schema.json": Manifest}
    contents = {name: model.model_json_schema() for name, model in models.items()}
    contents["tables.json"] = {
        "format_version": FORMAT_VERSION,
        "tables": {name: asdict(table) for name, table in public_tables().items()},
        "macros": macros(),
    }
    return {name: json.dumps(content, indent=2) + "\n" for name, content in contents.items()}


if __name__ == "__main__":
    for name, text in schema_texts().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")

"""Write the JSON Schemas in this folder from the classes that validate the real files."""

import json
from pathlib import Path

from batchcredal.job.settings import Job
from batchcredal.model.manifest import Manifest


def schema_texts() -> dict[str, str]:
    models = {"job.schema.json": Job, "manifest.schema.json": Manifest}
    return {name: json.dumps(model.model_json_schema(), indent=2) + "\n" for name, model in models.items()}


if __name__ == "__main__":
    for name, text in schema_texts().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")

"""What every section of a job file has in common, and the types of value that several sections share.

The docstrings of the sections and their fields are shown to users. schemas/job.schema.json is generated from them, and
error messages quote those of the fields.
"""

import os
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

Text = Annotated[str, Field(min_length=1)]
PathText = Annotated[Text, AfterValidator(os.path.expanduser)]
ColumnNames = Annotated[list[Text], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)

"""The error for a model that cannot be exported. It always names the way that works for any model."""

from batchcredal.errors import ModelError

ANY_MODEL = "put the model's probabilities in the table, and name their columns under [members] in the job file"


def cannot_export(what: str, remedy: str = "") -> ModelError:
    """Return one sentence that names the part or option, any remedy of its own, and the way that always works."""
    return ModelError(f"Cannot export {what}: {remedy + ', or ' if remedy else 'instead, '}{ANY_MODEL}.")


def summary_of(error: BaseException) -> str:
    """Return the first line of another library's error, which may go on with a stack trace."""
    return str(error).strip().split("\n")[0][:200].rstrip(".:") or type(error).__name__

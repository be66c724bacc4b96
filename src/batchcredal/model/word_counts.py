"""Counts the terms of a text column, which are the input of a model such as TF-IDF.

ONNX's own tokeniser knows neither Python's regular expressions nor its Unicode rules. So the text is cut by
scikit-learn's, which is built from the plain settings in the manifest.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.decide.grid import Floats
from batchcredal.model.manifest import Vocabulary


def word_counts(vocabularies: Sequence[Vocabulary], texts: pa.Array) -> Floats:
    """Return how often each text has each term, [terms, rows], for one vocabulary after another."""
    # Few models need these, and they are slow to import.
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer

    encoded = pc.dictionary_encode(texts.cast(pa.large_string()), null_encoding="encode")
    distinct = encoded.dictionary.to_pylist()
    parts = []
    for vocabulary in vocabularies:
        settings = vocabulary.analysis.model_dump()
        fill = settings.pop("fill") or ""
        stop_words = list(settings.pop("stop_words") or []) or None
        counter = CountVectorizer(vocabulary=vocabulary.terms, stop_words=stop_words, dtype=np.float32, **settings)
        parts.append(counter.transform([fill if text is None else text for text in distinct]))
    return np.asarray(sparse.hstack(parts, format="csr")[encoded.indices.to_numpy()].toarray(order="F").T)

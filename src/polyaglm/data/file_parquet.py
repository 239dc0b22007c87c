"""Parquet files, which can be far larger in memory than on disk."""

from pathlib import Path
from typing import Any

import pandas as pd

from polyaglm.runtime.limits import check_room, has_room

COPIES = 2  # Arrow's table and pandas' exist together
OBJECT_BYTES = 100  # a date, decimal or list entry, which pandas holds as a Python object
BATCH = 1024  # rows of text that are measured at a time
REMEDY = "Read some of its columns with pd.read_parquet, or read it with Dask."


def read(file: Path) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow import dataset

    try:
        _check_size(dataset.dataset(file, format="parquet"))
        return pd.read_parquet(file)
    except pa.ArrowInvalid as error:
        raise ValueError(f"It is damaged, or is not Parquet ({error}). Copy or export it again.") from None


def _check_size(source: Any) -> None:
    """Numbers have a size that the metadata give. Text is stored once however often it is repeated, so the metadata
    only bound its size; if that bound is too large, it is measured a few rows at a time."""
    from pyarrow import parquet

    widths = {field.name: _width(field.type) for field in source.schema}
    texts = [field.name for field in source.schema if _is_text(field.type)]
    chunks = [chunk for fragment in source.get_fragments() for chunk in _chunks(fragment.metadata)]
    size = sum(chunk.num_values * widths.get(chunk.path_in_schema, OBJECT_BYTES) for chunk in chunks)
    text_chunks = [chunk for chunk in chunks if chunk.path_in_schema in texts]
    check_room(COPIES * max(size, sum(chunk.total_uncompressed_size for chunk in chunks)) / 8, "Its table", REMEDY)
    if has_room(COPIES * (size + sum(chunk.num_values * chunk.total_uncompressed_size for chunk in text_chunks)) / 8):
        return
    for path in source.files:
        with parquet.ParquetFile(path) as part:
            for batch in part.iter_batches(BATCH, columns=texts, use_threads=False):
                size += batch.nbytes
                if not has_room(COPIES * size / 8):
                    check_room(COPIES * size / 8, "The first part of its table", REMEDY)


def _chunks(metadata: Any) -> list[Any]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [group.column(j) for group in groups for j in range(group.num_columns)]


def _is_text(kind: Any) -> bool:
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def _width(kind: Any) -> int:
    """Bytes for each value, without the characters of text."""
    from pyarrow import types

    if types.is_integer(kind) or types.is_floating(kind) or types.is_timestamp(kind) or types.is_duration(kind):
        return kind.byte_width
    if types.is_boolean(kind):
        return 1
    if types.is_fixed_size_binary(kind):
        return kind.byte_width + OBJECT_BYTES
    return 8 if _is_text(kind) or types.is_dictionary(kind) else OBJECT_BYTES

"""Read Parquet and JSON with pyarrow, without changing any id, number or time."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.json

from recsys_plugins.data.reading.spec import DEFAULT_ENCODING, FileFormat
from recsys_plugins.errors import UserError
from recsys_plugins.nesting import require_shallow_json

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary())
_JSON_BLOCKS = pa.json.ReadOptions(block_size=1 << 24)


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file or a partitioned folder, one column at a time to save memory.

    The parts of a folder may differ in their columns and types, as they do when a log's schema changes over time.
    """
    if (path / "_delta_log").exists():
        raise UserError(f"{path} is a Delta table, whose files may hold deleted rows. Export it as plain Parquet.")
    plain_files = pa.dataset.dataset(path)
    stored = _column_types(plain_files)
    # Read text as categories, so that each id is stored once. Values in the names of partition folders, such as
    # `user=007`, are read as text too, because they may be ids.
    text = [name for name, types in stored.items() if types <= {*_TEXT_TYPES}]
    folders = "\0/".join(file.removeprefix(path.as_posix()) for file in plain_files.files)
    keys = [key for key in dict.fromkeys(re.findall(r"([^/=]+)=[^/\0]*/", folders)) if key not in stored]
    in_folders = pa.schema((key, pa.dictionary(pa.int32(), pa.string())) for key in keys)
    parts = pa.dataset.dataset(
        path,
        format=pa.dataset.ParquetFileFormat(dictionary_columns=text),
        partitioning=pa.dataset.partitioning(in_folders, flavor="hive", dictionaries="infer"),
    )
    schema = pa.schema([*((name, _common_type(types)) for name, types in _column_types(parts).items()), *in_folders])
    files = pa.dataset.FileSystemDataset(list(parts.get_fragments()), schema, parts.format, parts.filesystem)
    columns = {}
    for name in schema.names:
        # The batches are large because each one stores a separate dictionary of ids.
        try:
            columns[name] = files.to_table([name], batch_size=1 << 24)[name]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            types = " and ".join(sorted(map(str, stored.get(name, ()))))
            raise UserError(f"{path}: the column '{name}', stored as {types}, cannot be read: {error}.") from None
        if columns[name].type == pa.int64():
            with suppress(pa.ArrowInvalid):  # This halves the memory, if the numbers fit.
                columns[name] = columns[name].cast(pa.int32())
        pa.default_memory_pool().release_unused()
    # The types that pandas noted in the first part hold for the whole table only if all parts agree.
    metadata = plain_files.schema.metadata if all(len(types) == 1 for types in stored.values()) else None
    return to_frame(pa.table(columns, metadata=metadata))


def _column_types(files: pa.dataset.Dataset) -> dict[str, set[pa.DataType]]:
    """Return the types that each column has in the files."""
    types = defaultdict(set)
    for fragment in files.get_fragments():
        for field in fragment.physical_schema:
            types[field.name].add(field.type)
    return types


def _common_type(types: Iterable[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all the `types`. If Arrow knows none, the values are read as text."""
    try:
        schemas = [pa.schema([("column", kind)]) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def read_json(path: Path, file_format: FileFormat) -> pd.DataFrame:
    """Read JSON Lines, or a JSON array of objects. The fields of a nested object become columns such as `user.id`."""

    def opened() -> pa.NativeFile:
        return pa.transcoding_input_stream(pa.input_stream(path), file_format.encoding or DEFAULT_ENCODING, "utf-8")

    with io.BufferedReader(opened()) as text:  # Deep nesting would crash Arrow's parser.
        require_shallow_json(iter(lambda: text.read(1 << 22) + text.readline(), b""), str(path))
    with opened() as file:
        start = file.read(1 << 16)
        lines = _array_as_lines(start + file.read(), path) if re.match(rb"(?:\xef\xbb\xbf)?\s*\[", start) else None

    def parsed(schema: pa.Schema | None) -> pa.Table:
        with opened() if lines is None else pa.BufferReader(lines) as file:
            return pa.json.read_json(file, _JSON_BLOCKS, pa.json.ParseOptions(explicit_schema=schema))

    try:
        table = parsed(None)
    except pa.ArrowInvalid as error:
        if not re.search("changed from (number to string|string to number)", str(error)):
            raise
        # Ids such as 71053 and "85123A" share a column, which Arrow accepts only if all are text.
        with opened() if lines is None else pa.BufferReader(lines) as file:
            lines = _numbers_as_text(file.read(), path)
        table = parsed(None)
    # Arrow parses dates by itself, and forgets which had a time zone. So a file with dates is read again, as text.
    if (schema := pa.schema(_dates_as_text(pa.struct(table.schema)))) != table.schema:
        del table
        table = parsed(schema)
    table.validate(full=True)  # The parser does not check that the text is valid UTF-8.
    return to_frame(table)


def _array_as_lines(content: bytes, path: Path) -> bytes:
    """Rewrite a JSON array of objects as JSON Lines, which is the form that Arrow reads."""
    try:
        rows = json.loads(content)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if not rows:
        raise UserError(f"{path} is empty.")
    if odd := next((place for place, row in enumerate(rows, start=1) if not isinstance(row, dict)), None):
        example = '{"user_id": "u1", "item_id": "i1"}'
        raise UserError(f"{path}: entry {odd} of its array is not an object. Write each row like {example}.")
    return "\n".join(map(json.dumps, rows)).encode()


def _numbers_as_text(lines: bytes, path: Path) -> bytes:
    """Rewrite JSON Lines with each number in quotes, digit for digit."""
    rewritten = []
    for number, line in enumerate(lines.splitlines(), start=1):
        try:
            if line.strip():
                rewritten.append(json.dumps(json.loads(line, parse_int=str, parse_float=str, parse_constant=str)))
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {number} is not valid JSON: {error.msg}.") from None
    return "\n".join(rewritten).encode()


def _dates_as_text(kind: pa.DataType) -> pa.DataType:
    """Return a type in which text replaces each timestamp, at any depth."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_dates_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_dates_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def holds_records(kind: pa.DataType) -> bool:
    """Return whether each value of this type is a list of objects, such as the events of a session."""
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and pa.types.is_struct(kind.value_type)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table to a DataFrame without changing any number. Each field of an object becomes a column."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    # Keep Arrow's types for integers and decimals, also inside lists of objects. With NumPy's, a column of long ids
    # with a missing value would be rounded to floats, and decimals would become Python objects.
    exact = (pa.types.is_integer, pa.types.is_decimal, holds_records)
    return table.to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if any(test(kind) for test in exact) else None,
        date_as_object=False,
        split_blocks=True,
    )

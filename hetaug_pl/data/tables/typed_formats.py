"""Read the formats that store column names and types: Parquet, Arrow IPC and JSON.

Floats and lists keep their Arrow type. All other values become text, with dates in ISO 8601.
"""

import glob
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset

from hetaug_pl.data.tables.config import CSVOptions
from hetaug_pl.data.tables.files import TableFile, open_text
from hetaug_pl.data.tables.headers import ColumnRequest
from hetaug_pl.utils.errors import InputError

PARQUET_EXTENSIONS = (".parquet", ".pq", ".parq")
#: The metadata of a field whose text was formatted from numbers, so that "." is its decimal mark.
NUMERIC_METADATA = {b"numeric": b"true"}


def read_parquet(file: TableFile, options: CSVOptions, request: ColumnRequest) -> pa.Table:
    """Read a Parquet file, or a directory of Parquet files with optional Hive partitions.

    Args:
        file: The open file or directory.
        options: The format options of the file.
        request: The columns to read.

    Returns:
        The requested columns.
    """
    partitions = _list_partitions(file.content) if file.content.is_dir() else {str(file.content): {}}
    # DuckDB would also take `key=value` from the directories above the dataset.
    rows = file.database.read_parquet(
        [glob.escape(file_path) for file_path in partitions], hive_partitioning=False, union_by_name=True
    )
    stored_names = {name.casefold() for name in rows.columns}
    keys = dict.fromkeys(key for values in partitions.values() for key in values)
    partition_columns = [
        duckdb.FunctionExpression(
            "list_extract",
            duckdb.ConstantExpression([values.get(key) for values in partitions.values()]),
            duckdb.SQLExpression("file_index::BIGINT + 1"),
        ).alias(key)
        for key in keys
        if key.casefold() not in stored_names
    ]
    return _select_columns(rows.select(duckdb.StarExpression(), *partition_columns), options, request)


def _list_partitions(directory: Path) -> dict[str, dict[str, str]]:
    """Map the Parquet files that PyArrow finds in `directory` to their partition values."""
    if (directory / "_delta_log").exists():
        raise InputError(f"{directory} is a Delta table, which keeps deleted rows. Export it as Parquet.")
    # The empty schema keeps PyArrow from opening a file, which need not be Parquet.
    files = dataset.dataset(directory, schema=pa.schema([])).files
    partitions = {}
    for file_path in sorted(filter(_is_parquet_file, files)):
        relative_path = Path(file_path).relative_to(directory)
        keys = [name.partition("=")[0] for name in relative_path.parent.parts if "=" in name]
        # Partition values stay text, so that the id 007 keeps its zeros.
        partitioning = dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
        partitions[file_path] = dataset.get_partition_keys(partitioning.parse(relative_path.as_posix()))
    if not partitions:
        raise InputError(f"{directory} is a directory, and contains no Parquet file.")
    return partitions


def _is_parquet_file(path: str) -> bool:
    """Detect Parquet by extension or by magic number, since Hive writes files without an extension."""
    with Path(path).open("rb") as stream:
        return path.lower().endswith(PARQUET_EXTENSIONS) or stream.read(4) == b"PAR1"


def read_arrow(file: TableFile, options: CSVOptions, request: ColumnRequest) -> pa.Table:
    """Read an Arrow IPC (Feather) file.

    Args:
        file: The open file.
        options: The format options of the file.
        request: The columns to read.

    Returns:
        The requested columns.
    """
    rows = file.database.from_arrow(dataset.dataset(file.content, format="ipc"))
    return _select_columns(rows, options, request)


def _select_columns(rows: duckdb.DuckDBPyRelation, options: CSVOptions, request: ColumnRequest) -> pa.Table:
    indices = request.find_indices(rows.columns)
    type_ids = {name: rows.types[index].id for name, index in indices.items()}
    expressions = [
        f"#{index + 1}" + ("" if type_ids[name] in ("list", "array", "float", "double") else "::VARCHAR")
        for name, index in indices.items()
    ]
    columns = dict(zip(indices, pa.table(rows.select(", ".join(expressions))).columns, strict=True))
    decimal_names = {name for name in indices if type_ids[name] == "decimal"}
    for name in decimal_names.intersection(options.id_columns):
        # Data warehouses export integer ids as DECIMAL(38, 9), whose text is 12.000000000.
        columns[name] = pc.replace_substring_regex(columns[name], r"\.0+$", "")
    return make_table(columns, decimal_names)


def read_json(file: TableFile, options: CSVOptions, request: ColumnRequest) -> pa.Table:
    """Read JSON Lines, or a JSON array, with one object per row.

    Values are extracted individually, because DuckDB's type inference rewrites strings that resemble dates.

    Args:
        file: The open file.
        options: The format options of the file.
        request: The columns to read.

    Returns:
        The requested columns, as text or lists of text.

    Raises:
        InputError: If the JSON is malformed, or if a column has objects or mixes arrays with scalars.
    """
    utf8_path = file.scratch_directory / "records.json"
    with open_text(file, options.encoding) as stream, utf8_path.open("w", encoding="utf-8") as output:
        output.write(stream.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(stream, output)
    database = file.database
    try:
        database.execute(
            "CREATE TABLE records AS FROM read_json_objects(?, format = 'auto', hive_partitioning = false)",
            [glob.escape(str(utf8_path))],
        )
    except duckdb.InvalidInputException as error:
        message = str(error).partition("\n")[0].replace(str(utf8_path), str(file.path))
        raise InputError(message.removeprefix("Invalid Input Error: ").strip()) from error
    key_query = """
        WITH objects AS (SELECT DISTINCT json_keys(json) AS keys FROM records)
        SELECT key FROM (SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS index FROM objects)
        GROUP BY key ORDER BY min(index), key
    """
    keys = [key for (key,) in database.sql(key_query).fetchall()]
    columns, numeric_names = {}, set()
    for name, index in request.find_indices(keys).items():
        pointer = "/" + keys[index].replace("~", "~0").replace("/", "~1")
        type_query = "SELECT DISTINCT json_type(json, ?) FROM records"
        json_types = {row[0] for row in database.execute(type_query, [pointer]).fetchall()} - {None, "NULL"}
        if "OBJECT" in json_types or ("ARRAY" in json_types and len(json_types) > 1):
            raise InputError(
                f"{file.path}, column {name}: the values must be all scalars or all arrays, with a JSON "
                f"object for each row; got {', '.join(sorted(json_types)).lower()}."
            )
        expression = "json_extract_string(json, ?)"
        if "ARRAY" in json_types:
            expression = "from_json(json_extract(json, ?), '[\"VARCHAR\"]')"
        values = database.sql(f"SELECT {expression} FROM records", params=[pointer])
        columns[name] = pa.table(values).column(0)
        if "VARCHAR" not in json_types:
            numeric_names.add(name)
    return make_table(columns, numeric_names)


def make_table(columns: dict[str, pa.Array | pa.ChunkedArray], numeric_names: set[str]) -> pa.Table:
    """Build an Arrow table that marks the columns that were formatted from numbers.

    Args:
        columns: The cells, by column name.
        numeric_names: The columns whose fields get `NUMERIC_METADATA`.

    Returns:
        The table.
    """
    fields = [
        pa.field(name, cells.type, metadata=NUMERIC_METADATA if name in numeric_names else None)
        for name, cells in columns.items()
    ]
    return pa.table(list(columns.values()), schema=pa.schema(fields))

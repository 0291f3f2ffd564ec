"""Reading and writing a table's rows as JSON values, the same for SQLite and PostgreSQL.

The tables are reflected, not taken from the models, so this works for every version of the schema.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.core.database import UtcDateTime

BATCH_SIZE = 100

type Row = list[Any]


class Codec(NamedTuple):
    type: sa.types.TypeEngine[Any]
    encode: Callable[[Any], Any] = lambda value: value
    decode: Callable[[Any], Any] = lambda value: value


def get_codec(column: sa.Column[Any]) -> Codec:
    match column.type:
        case sa.DateTime():
            return Codec(UtcDateTime(), datetime.isoformat, datetime.fromisoformat)
        case sa.LargeBinary():
            return Codec(column.type, lambda content: b64encode(content).decode(), b64decode)
        case sa.JSON():  # Copied as text, which distinguishes JSON null from SQL NULL.
            return Codec(sa.types.NullType())
    return Codec(column.type)


def read_rows(connection: sa.Connection, table: sa.Table) -> Iterator[Row]:
    codecs = [get_codec(column) for column in table.c]
    columns = [
        sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else sa.type_coerce(column, codec.type)
        for column, codec in zip(table.c, codecs, strict=True)
    ]
    query = sa.select(*columns).order_by(*table.primary_key).execution_options(yield_per=BATCH_SIZE)
    with connection.execute(query) as rows:
        for row in rows:
            yield [
                None if value is None else codec.encode(value)
                for value, codec in zip(row, codecs, strict=True)
            ]


def write_rows(
    connection: sa.Connection, table: sa.Table, column_names: Sequence[str], rows: Iterable[Row]
) -> None:
    codecs = {name: get_codec(table.c[name]) for name in column_names}
    target = sa.table(table.name, *(sa.column(name, codec.type) for name, codec in codecs.items()))
    # A row may refer to a later one of its own table, so self-references are updated after all inserts.
    self_reference_names = [key.parent.name for key in table.foreign_keys if key.column.table is table]
    deferred_updates = []

    def decode_row(row: Row) -> dict[str, Any]:
        values = {
            name: None if value is None else codecs[name].decode(value)
            for name, value in zip(column_names, row, strict=True)
        }
        if references := {name: values[name] for name in self_reference_names if values[name] is not None}:
            key_conditions = (column == values[column.name] for column in table.primary_key)
            deferred_updates.append(table.update().where(*key_conditions).values(references))
        return values | dict.fromkeys(self_reference_names)

    decoded_rows = map(decode_row, rows)
    while batch := list(islice(decoded_rows, BATCH_SIZE)):
        connection.execute(target.insert(), batch)
    for statement in deferred_updates:
        connection.execute(statement)
    reset_id_sequence(connection, table)


def reset_id_sequence(connection: sa.Connection, table: sa.Table) -> None:
    """Make the ID sequence of `table` continue after its largest ID. SQLite does so automatically."""
    if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
        next_id = sa.func.coalesce(sa.func.max(column), 0) + 1
        connection.execute(sa.select(sa.func.setval(sequence, next_id, False)))

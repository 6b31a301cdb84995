"""Unique keys that SQLite keeps in order of time, for the tables that get a row for nearly every post.

A post's URI starts with a random DID, so in a plain index each new post changes a page of its own. It ends
with a record key that rises with time. In an index that starts with that, a batch shares a few pages.

A file from an earlier release keeps its plain indexes, since a rebuild would copy the whole archive. Every
condition here can use either kind.
"""

import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

RKEY_LENGTH = 13


def order_by_time(key: sa.PrimaryKeyConstraint | sa.UniqueConstraint) -> None:
    """On SQLite, put an index in the place of this key, whose first column must be a `TimeOrderedUri`."""
    key.ddl_if(dialect="postgresql")
    first, table = key.columns[0].name, key.table.name
    columns = ", ".join([f"substr({first}, -{RKEY_LENGTH})", *key.columns.keys()])
    index = sa.DDL(f"CREATE UNIQUE INDEX ix_{table}_by_time ON {table} ({columns})")  # type: ignore[no-untyped-call]
    sa.event.listen(key.table, "after_create", index.execute_if(dialect="sqlite"))


class TimeOrderedUri(sa.TypeDecorator[str]):
    """Text whose `==` and `in_` also compare the record key on SQLite, so that they use that index."""

    impl = sa.Text
    cache_ok = True

    class Comparator(sa.TypeDecorator.Comparator[str], sa.Text.Comparator[str]):
        def operate(self, op: operators.OperatorType, *others: Any, **options: Any) -> sa.ColumnElement[Any]:
            plain = super().operate(op, *others, **options)
            if op is operators.eq:
                return _ByDialect(_same(self.expr, others[0]), plain)
            return _ByDialect(_among(self.expr, others[0]), plain) if op is operators.in_op else plain

    comparator_factory = Comparator


def _same(column: Any, uri: Any) -> sa.ColumnElement[bool]:
    # The index would not match if this were a parameter, or if `=` let SQLite put the value in `substr`.
    start = sa.literal_column(f"-{RKEY_LENGTH}", sa.Integer)
    return sa.and_(sa.func.substr(column, start) == sa.func.substr(uri, start), column.bool_op("IS")(uri))


def _among(column: Any, uris: Any) -> sa.ColumnElement[bool]:
    """SQLite uses an index on an expression for a join, but not for a list of pairs."""
    if isinstance(uris, sa.Select):
        (wanted,) = uris.subquery().c
    else:
        wanted = sa.func.json_each(json.dumps(list(uris))).table_valued("value").c.value
    name = column.table.name
    found = sa.table(name, sa.column("rowid"), sa.column(column.name)).alias()
    # An outer join makes SQLite start from the URIs. No row has the id 0.
    joined = wanted.table.outerjoin(found, _same(found.c[column.name], wanted))
    rowids = sa.select(sa.func.coalesce(found.c.rowid, 0)).select_from(joined)
    return sa.literal_column(f"{name}.rowid").in_(rowids)


class _ByDialect(FunctionElement[bool]):
    """The first condition on SQLite, and the second elsewhere."""

    inherit_cache = True


@compiles(_ByDialect)
def _compile(element: _ByDialect, compiler: SQLCompiler, **options: Any) -> str:
    on_sqlite, elsewhere = element.clauses
    return f"({compiler.process(on_sqlite if compiler.dialect.name == 'sqlite' else elsewhere, **options)})"

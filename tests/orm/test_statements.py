import pytest

from jobkit.orm.statements import classify_statement


@pytest.mark.parametrize(
    ("kind", "statement"),
    [
        ("read", "/* update a set b */ (SELECT 'DELETE FROM a') -- for update"),
        ("read", "WITH updated AS (SELECT last_update, replace(a, b, c) FROM t) SELECT 1"),
        ("read", "SET LOCAL search_path TO tenant"),
        ("lock", "WITH a AS (SELECT id FROM t FOR UPDATE SKIP LOCKED) SELECT * FROM a"),
        ("lock", "SELECT pg_advisory_xact_lock(1)"),
        ("lock", "LOCK TABLE t"),
        ("lock", "CREATE TEMPORARY TABLE t (n int)"),
        ("change", "/* c */ WITH x AS (UPDATE t AS u SET n = 1 RETURNING n) SELECT * FROM x"),
        ("change", "-- c\n(WITH x AS (SELECT 1) INSERT INTO t SELECT * FROM x)"),
        ("change", "SET LOCAL lock_timeout = 1; DELETE FROM t"),
        ("change", "UPDATE a JOIN b ON a.id = b.id SET a.n = 1"),
        ("change", "insert or replace into t values (1)"),
        ("change", "TRUNCATE t"),
    ],
)
def test_statement_kind(kind, statement):
    assert classify_statement(statement) == kind

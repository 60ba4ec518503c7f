import contextlib
import sqlite3

import pytest

from tests.kit.scripted import play
from tests.kit.stages import scores
from tests.tools.helpers import results_of, tagged, task_with
from verl_agentic import InputError, Setup, StopReason
from verl_agentic_methods.tools.sql import Sql
from verl_agentic_methods.verifiers.sql_match import SqlMatch

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(file := tmp_path / "pets #1?.db")) as connection:
        connection.executescript(
            "CREATE TABLE pets(name, age); INSERT INTO pets VALUES ('Rex', 3), ('Zoë', NULL), ('Ada', 3)"
        )
    return file


def test_rows_are_shown_up_to_the_limit(database):
    queries = ["SELECT * FROM pets", "SELECT age FROM pets WHERE 0", ENDLESS.format("i"), "SELECT * FROM cats"]
    assert [result.text for result in results_of(Sql(database=str(database), max_rows=3), "sql", *queries)] == [
        "name | age\nRex | 3\nZoë | NULL\nAda | 3",
        "age\n[No rows]",
        "i\n1\n2\n3\n[Only the first 3 rows are shown]",
        "Error: no such table: cats",
    ]


def test_the_schema_can_be_read(database):
    queries = ["SELECT sql FROM sqlite_master", "PRAGMA TABLE_INFO(pets)", "SELECT * FROM pragma_table_info('pets')"]
    assert all("age" in result.text for result in results_of(Sql(database=str(database)), "sql", *queries))


def test_nothing_can_be_written(database):
    before, other = database.read_bytes(), database.with_name("other.db")
    queries = [
        *("DELETE FROM pets", "DROP TABLE pets", "CREATE TEMP TABLE t(a)", "UPDATE sqlite_master SET sql = ''"),
        *(f"ATTACH '{other}' AS other", f"VACUUM INTO '{other}'", "PRAGMA user_version = 7"),
        *("SELECT 1; DELETE FROM pets", "SELECT load_extension('x')", "SELECT zeroblob(1e8)", "-- nothing"),
    ]
    assert {result.status for result in results_of(Sql(database=str(database)), "sql", *queries)} == {"error"}
    assert database.read_bytes() == before and list(database.parent.iterdir()) == [database]


def test_an_endless_query_times_out(database):
    (result,) = results_of(Sql(database=str(database), timeout=0.1), "sql", ENDLESS.format("count(*)"))
    assert result.status == "timeout"


def test_the_task_can_name_the_database(database):
    tool, task = Sql(database=f"{database.parent}/{{db_id}}.db"), task_with(extra_info={"db_id": database.stem})
    assert results_of(tool, "sql", "SELECT count(*) n FROM pets", task=task)[0].text == "n\n3"


def test_a_bad_database_is_not_the_models_fault(database):
    database.write_text("not a database, but long enough to be mistaken for one")
    with pytest.raises(ValueError, match="not a database"):
        Sql(database=str(database)).check(Setup())
    episode = play(tagged("sql", "SELECT 1"), tools=[Sql(retries=0)], tasks=[task_with(database=str(database))])
    assert episode.stop is StopReason.FAILURE
    with pytest.raises(ValueError, match="cache"):
        Sql(cache=10).check(Setup())


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        ("SELECT name FROM pets", "```sql\nSELECT name AS n FROM pets ORDER BY 1;\n```", 1),
        ("SELECT name FROM pets ORDER BY name", "SELECT name FROM pets", 0),
        ("SELECT name FROM (SELECT * FROM pets ORDER BY name) WHERE name != 'order by'", "SELECT name FROM pets", 1),
        ("SELECT name AS `name (` FROM pets ORDER BY 1", "SELECT name FROM pets", 0),
        ("SELECT name AS [order by] FROM pets", "SELECT name FROM pets ORDER BY 1", 1),
        ("SELECT age FROM pets", "SELECT DISTINCT age FROM pets", 0),
        (["SELECT 1", "SELECT 2"], "SELECT 2.0", 1),
        ("SELECT 1 WHERE 0", "", 0),
        ("SELECT 1 WHERE 0", "DELETE FROM pets", 0),
        ("SELECT 1", None, 0),
        ("SELECT 1", ENDLESS.format("count(*)"), 0),
    ],
)
def test_execution_match(database, gold, answer, score):
    assert scores(SqlMatch(time_limit=0.1), task_with(gold, database=str(database)), answer) == [score]


def test_a_task_with_a_broken_query_or_no_database_is_refused(database):
    with pytest.raises(InputError, match="no such table"):
        scores(SqlMatch(database=str(database)), task_with("SELECT * FROM cats"), "SELECT 1")
    with pytest.raises(InputError, match="no column 'database'"):
        scores(SqlMatch(), task_with("SELECT 1"), "SELECT 1")

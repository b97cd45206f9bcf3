"""Check a tracking database before MLflow opens it."""

import shlex
from importlib.resources import files

from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine, inspect, text

from kregbayes.pipeline.errors import TrackingError


def check_database(uri: str) -> None:
    """Raise if the database is unreachable, or has runs in another MLflow version's schema.

    MLflow would retry an unreachable database for 100 seconds. It would migrate an older schema
    without a backup, after which its other users' MLflow cannot open it.
    """
    with create_engine(uri, poolclass=NullPool).connect() as connection:
        # A database without runs may be one that another process is still creating.
        if not inspect(connection).has_table("runs"):
            return
        if not connection.scalar(text("SELECT CASE WHEN EXISTS (SELECT 1 FROM runs) THEN 1 END")):
            return
        revision = MigrationContext.configure(connection).get_current_revision()
    migrations = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    if revision == migrations.get_current_head():
        return
    if revision in {script.revision for script in migrations.walk_revisions()}:
        suggestion = f"an older schema. Back it up, then run: mlflow db upgrade {shlex.quote(uri)}"
    else:
        suggestion = (
            "the schema of a newer MLflow than the installed one. Upgrade the mlflow package."
        )
    raise TrackingError(f"The tracking database has {suggestion}")

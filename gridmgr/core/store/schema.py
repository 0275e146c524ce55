"""The database's format. Each migration takes it from the version that is its index to the next."""

MIGRATIONS = (
    """
    CREATE TABLE copies (key TEXT PRIMARY KEY, entry BLOB NOT NULL);
    CREATE TABLE keepers (key TEXT PRIMARY KEY, entry BLOB NOT NULL);
    CREATE TABLE pauses (key TEXT PRIMARY KEY, entry BLOB NOT NULL);
    CREATE TABLE stories (
        job TEXT NOT NULL, user TEXT NOT NULL, at REAL NOT NULL,
        state TEXT NOT NULL, reason TEXT NOT NULL, notes TEXT
    );
    CREATE INDEX stories_by_job ON stories (job);
    """,
)
VERSION = len(MIGRATIONS)

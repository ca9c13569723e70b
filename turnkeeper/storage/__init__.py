"""One database, SQLite or Postgres: sessions, journal, ledger, profiles and checkpoints."""

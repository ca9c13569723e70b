"""A private PostgreSQL server, run from the programs installed on this machine."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from support.ports import free_port


def find_programs():
    on_path = shutil.which("pg_ctl")
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")) or ([Path(on_path)] if on_path else [])
    return found[-1].parent if found else None


class PostgresServer:
    def __init__(self):
        self.programs = find_programs()
        self.folder = Path(tempfile.mkdtemp(prefix="turnkeeper-postgres-"))
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}"
        self.databases = []
        # The server refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-l", str(self.folder / "log"), "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        self.databases.append(name)
        return f"{self.url}/{name}"

    def drop_databases(self):
        """Each has some 300 files, which are slow to delete on some disks once they have been written out."""
        while self.databases:
            self._execute(f"DROP DATABASE {self.databases.pop()} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *args):
        command = [self.programs / program, "-D", self.folder / "data", *args]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

"""What an engine's URL says about its database, and what a driver's error says about the failure."""

from __future__ import annotations

import re
from pathlib import PureWindowsPath
from typing import Any

from spanloom.extend import Sql
from spanloom.formats.members import strings

# Where the conventions' name is not the dialect's.
_SYSTEMS = {
    "mssql": "microsoft.sql_server",
    "oracle": "oracle.db",
    "ibm_db_sa": "ibm.db2",
    "hana": "sap.hana",
    "redshift": "aws.redshift",
    "spanner+spanner": "gcp.spanner",
    "firebird": "firebirdsql",
    "default": "other_sql",
}
_DEFAULT_PORTS = {
    "postgresql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "microsoft.sql_server": 1433,
    "oracle.db": 1521,
}
_IN_FILES = ("sqlite", "duckdb")
# Some services take an access token in place of the user's name.
_ROLE = re.compile(r"[\w.@$\\-]{1,63}")
_TOKEN = re.compile(r"[A-Za-z0-9]{24}")
_CODE = re.compile(r"[A-Z0-9_-]{1,40}")


def describe(engine: Any) -> Sql:
    url, name = engine.url, str(engine.dialect.name).lower()
    system = "mariadb" if getattr(engine.dialect, "is_mariadb", False) else _SYSTEMS.get(name, name)
    if system not in _IN_FILES and "@" in (url.database or ""):
        # A password such as `pa@ss/X` was not escaped, so its tail was taken for the host and the database.
        address, _, database = url.database.rpartition("@")[2].partition("/")
        host, _, port = address.partition(":")
        url = url._replace(host=host, port=int(port) if port.isdecimal() else None, database=database)
    elif any("@" in key for key in url.query):
        return Sql(system=system)  # The same, with a question mark in the password.
    # Connection options, and so passwords, can trail the name.
    database = re.split("[?;]", url.database or "")[0]
    if system in _IN_FILES:
        # The directories may name a person. This path type splits on either kind of slash.
        return Sql(system=system, namespace=PureWindowsPath(database.removeprefix("file:")).name or None)
    host = url.host or next(iter(strings(url.query.get("host")) or ()), None)
    if host and "@" in host:
        host = host.rpartition("@")[2]  # the tail of a password that was not escaped
    is_socket = not host or host.startswith("/")
    role = url.username or ""
    return Sql(
        system=system,
        namespace=database or None,
        server_address=host,
        server_port=url.port or (None if is_socket else _DEFAULT_PORTS.get(system)),
        role=role if _ROLE.fullmatch(role) and not _TOKEN.search(role) else None,
    )


def status_code(error: BaseException) -> str | None:
    """The SQLSTATE, or else the vendor's code."""
    first = error.args[0] if error.args else None
    is_odbc = type(error).__module__ == "pyodbc"
    candidates = (
        getattr(error, "sqlstate", None),
        getattr(error, "pgcode", None),
        getattr(error, "sqlite_errorname", None),
        getattr(first, "full_code", None),  # Oracle
        first if is_odbc or (type(first) is int and not isinstance(error, OSError)) else None,  # MySQL
    )
    return next((str(code) for code in candidates if code and _CODE.fullmatch(str(code))), None)

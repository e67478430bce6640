"""Temporary database, broker and PgBouncer servers, from this machine's binaries.

    with Postgres(durable=False) as postgres:
        url = postgres.create_database()
        postgres.restart()

`durable=False` turns fsync off. Commits still survive `stop`, since the machine stays up.
"""

import signal
import socket
import uuid
from pathlib import Path

from sqlalchemy import URL, NullPool, create_engine, make_url
from sqlalchemy.exc import OperationalError

from tests.support.service import HOST, Command, MissingBinary, Service, find_binary, find_free_port

__all__ = [
    "MariaDB",
    "MissingBinary",
    "MySQL",
    "PgBouncer",
    "Postgres",
    "RabbitMQ",
    "Redis",
    "SqlServer",
]

MAX_CONNECTIONS = 300


class SqlServer(Service):
    driver: str
    superuser: str
    admin_database: str

    def __init__(self, *, durable: bool = True) -> None:
        super().__init__()
        self.durable = durable

    def create_database(self) -> str:
        """Create an empty database and return its SQLAlchemy URL."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        self._execute_as_admin(f"CREATE DATABASE {name}")
        return self._build_url(name)

    def drop_database(self, url: str) -> None:
        self._execute_as_admin(f"DROP DATABASE {make_url(url).database}")

    def is_ready(self) -> bool:
        try:
            self._execute_as_admin("SELECT 1")
        except OperationalError:
            return False
        return True

    def _build_url(self, database: str) -> str:
        return str(URL.create(self.driver, self.superuser, None, HOST, self.port, database))

    def _execute_as_admin(self, statement: str) -> None:
        url = self._build_url(self.admin_database)
        engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)


class Postgres(SqlServer):
    driver = "postgresql+psycopg"
    superuser = admin_database = "postgres"
    # Forces crash recovery as KILL would, but also ends the backends and frees shared memory.
    crash_signal = signal.SIGQUIT

    def __init__(self, *, durable: bool = True) -> None:
        super().__init__(durable=durable)
        # Debian keeps each version off PATH, in its own directory.
        installed = Path("/usr/lib/postgresql").glob("[0-9]*/bin")
        newest_first = sorted(installed, key=lambda path: float(path.parent.name), reverse=True)
        initdb = find_binary("initdb", package="postgresql", prefer=newest_first)
        self.binaries = initdb.resolve().parent

    def initialize_directory(self) -> None:
        options = ["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self.run_setup_command(
            [self.binaries / "initdb", "-D", "data", "-U", self.superuser, *options]
        )

    def build_command(self) -> Command:
        return [
            self.binaries / "postgres",
            *("-D", "data"),
            f"--listen_addresses={HOST}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            f"--max_connections={MAX_CONNECTIONS}",
            f"--fsync={'on' if self.durable else 'off'}",
        ]

    def drop_database(self, url: str) -> None:
        self._execute_as_admin(f"DROP DATABASE {make_url(url).database} WITH (FORCE)")


class MariaDB(SqlServer):
    driver = "mysql+pymysql"
    superuser = "root"
    admin_database = "mysql"

    def __init__(self, *, durable: bool = True) -> None:
        super().__init__(durable=durable)
        self.server = find_binary("mariadbd", package="mariadb-server")
        self.installer = find_binary("mariadb-install-db", package="mariadb-server")

    def initialize_directory(self) -> None:
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        self.run_setup_command([self.installer, *self._get_storage_options(), *options])

    def build_command(self) -> Command:
        return [
            self.server,
            *self._get_storage_options(),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.directory / 'socket'}",
            f"--max-connections={MAX_CONNECTIONS}",
            f"--innodb-flush-log-at-trx-commit={1 if self.durable else 2}",
        ]

    def _get_storage_options(self) -> list[str]:
        # Servers that share a tmpdir delete each other's temporary tables when they start.
        return [
            "--no-defaults",
            f"--datadir={self.directory / 'data'}",
            f"--tmpdir={self.directory}",
        ]


class MySQL(SqlServer):
    """Replaces `MariaDB` under `bin/test-mysql`. `server` is the path of its mysqld."""

    driver = "mysql+pymysql"
    superuser = "root"
    admin_database = "mysql"
    start_timeout = 300  # It may run under an emulator.

    def __init__(self, server: Path) -> None:
        super().__init__(durable=False)
        self.server = server

    def initialize_directory(self) -> None:
        self.run_setup_command([*self._build_base_command(), "--initialize-insecure"])

    def build_command(self) -> Command:
        return [
            *self._build_base_command(),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.directory / 'socket'}",
            f"--max-connections={MAX_CONNECTIONS}",
            "--innodb-flush-log-at-trx-commit=2",
            "--sync-binlog=0",
        ]

    def _build_base_command(self) -> Command:
        directories = [f"--datadir={self.directory / 'data'}", f"--tmpdir={self.directory}"]
        return [self.server, "--no-defaults", *directories, "--mysqlx=OFF"]


class Redis(Service):
    """`durable=False` disables the append-only file, so `stop` loses all data."""

    def __init__(self, *, durable: bool = True) -> None:
        super().__init__()
        self.durable = durable
        self.server = find_binary("redis-server", package="redis-server")
        self.url = f"redis://{HOST}:{self.port}/0"

    def build_command(self) -> Command:
        journal = ["--appendonly", "yes", "--appendfsync", "always"] if self.durable else []
        return [self.server, "--bind", HOST, "--port", str(self.port), "--save", "", *journal]

    def is_ready(self) -> bool:
        # The port opens before the data has loaded.
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                return probe.recv(64).startswith(b"+PONG")
        except OSError:
            return False


class RabbitMQ(Service):
    """A node with a private epmd. Confirmed messages in durable queues survive `stop`."""

    def __init__(self, *settings: str) -> None:
        """`settings` are additional lines of rabbitmq.conf."""
        super().__init__()
        # Debian's commands on PATH are wrappers that switch to the system node's user and paths.
        prefer = [Path("/usr/lib/rabbitmq/bin")]
        self.server = find_binary("rabbitmq-server", package="rabbitmq-server", prefer=prefer)
        self.url = f"amqp://guest:guest@{HOST}:{self.port}//"
        self._settings = settings
        self._port_mapper = _ErlangPortMapper()
        self._distribution_port = find_free_port()

    def create_virtual_host(self) -> str:
        """Create an empty virtual host and return its URL."""
        name = f"vhost_{uuid.uuid4().hex[:12]}"
        self.run_control_command(
            "eval",
            f'rabbit_vhost:add(<<"{name}">>, <<"test">>), All = <<".*">>, '
            "rabbit_auth_backend_internal:set_permissions("
            f'<<"guest">>, <<"{name}">>, All, All, All, <<"test">>).',
        )
        return self.url.removesuffix("/") + name

    def run_control_command(self, *arguments: str) -> None:
        self.run_setup_command([*self._build_env(), self.server.parent / "rabbitmqctl", *arguments])

    def __exit__(self, *exc_info: object) -> None:
        super().__exit__(*exc_info)
        self._port_mapper.__exit__(*exc_info)

    def initialize_directory(self) -> None:
        self._port_mapper.__enter__()
        lines = [f"listeners.tcp.default = {HOST}:{self.port}", *self._settings]
        config = self.directory / "rabbitmq.conf"
        config.write_text("\n".join(lines) + "\n")
        config.chmod(0o644)

    def build_command(self) -> Command:
        return [*self._build_env(), self.server]

    def _build_env(self) -> Command:
        interface = "{" + HOST.replace(".", ",") + "}"
        variables = {
            "HOME": self.directory,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": self._port_mapper.port,
            "ERL_AFLAGS": f"-start_epmd false -kernel inet_dist_use_interface {interface}",
            "RABBITMQ_NODENAME": "jobkit@localhost",
            "RABBITMQ_DIST_PORT": self._distribution_port,
            "RABBITMQ_CONF_ENV_FILE": self.directory / "rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": self.directory / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.directory / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "enabled_plugins",
            "RABBITMQ_MNESIA_BASE": self.directory / "data",
            "RABBITMQ_LOG_BASE": self.directory,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }
        return ["env", *(f"{name}={value}" for name, value in variables.items())]


class _ErlangPortMapper(Service):
    """Erlang would otherwise start epmd as a daemon that listens on every interface."""

    def __init__(self) -> None:
        super().__init__()
        self.server = find_binary("epmd", package="rabbitmq-server")

    def build_command(self) -> Command:
        return [self.server, "-address", HOST, "-port", str(self.port)]


class PgBouncer(Service):
    """A pooler in transaction mode, in front of every database of `postgres`."""

    def __init__(self, postgres: Postgres) -> None:
        super().__init__()
        self.postgres = postgres
        self.server = find_binary("pgbouncer", package="pgbouncer")

    def url_for(self, postgres_url: str) -> str:
        return str(make_url(postgres_url).set(port=self.port))

    def initialize_directory(self) -> None:
        lines = [
            "[databases]",
            f"* = host={HOST} port={self.postgres.port} user={self.postgres.superuser}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"max_client_conn = {MAX_CONNECTIONS}",
            "server_login_retry = 1",  # The default hides a restarted PostgreSQL for 15 s.
        ]
        config = self.directory / "pgbouncer.ini"
        config.write_text("\n".join(lines) + "\n")
        config.chmod(0o644)

    def build_command(self) -> Command:
        return [self.server, "pgbouncer.ini"]

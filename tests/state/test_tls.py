"""A real PostgreSQL with TLS, on a host of the test's own network. It asks for the password in the clear."""

import contextlib
import os
import shutil

import pytest

from lifecycle.state.database import StateError
from lifecycle.state.server import Server
from tests.hosts import run, wait_until
from tests.postgres import PASSWORD, PostgresServer, execute
from tests.state.test_team import ONE_ZONE, STATE, checkout
from tests.workers.processes import Worker

pytestmark = [pytest.mark.sshd, pytest.mark.postgres]
ADDRESS, UNNAMED_ADDRESS = "10.77.1.2", "10.77.1.3"
LOGIN = f"postgresql://ops:{PASSWORD}@"
ADVICE = "sslrootcert=FILE"


def certify(path):
    """Writes a self-signed certificate to `path`, and returns that."""
    names = f"subjectAltName=IP:{ADDRESS},DNS:db.test"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path.with_suffix(".key")]
    run("openssl", "req", "-x509", *key, "-subj", f"/CN={path.stem}", "-addext", names, "-out", path)
    return path


class Remote(PostgresServer):
    def __init__(self, network):
        self.network, self.host = network, network.host()
        assert self.host.address == ADDRESS
        self.host.sh(f"ip address add {UNNAMED_ADDRESS}/24 dev eth0")
        enter = ["nsenter", "-t", str(self.host.pid), "-n"]
        super().__init__(enter=enter, settings=["listen_addresses=*", "log_connections=on"])
        self.ca, self.other_ca = certify(self.folder / "data/server.crt"), certify(self.folder / "other.crt")
        shutil.chown(self.ca.with_suffix(".key"), "nobody")
        (self.folder / "data/pg_hba.conf").write_text("local all all md5\nhost all all all password\n")

    def offer_tls(self, setting):
        url = self.url("postgres")
        execute(url, f"ALTER SYSTEM SET ssl = {setting}")
        execute(url, "SELECT pg_reload_conf()")
        wait_until(lambda: execute(url, "SHOW ssl") == [(setting,)], "the server has read its settings")

    @property
    def passwords_received(self):
        return (self.folder / "log").read_text().count("method=password")

    def is_encrypted(self, url, *, from_its_host=False):
        def connect():
            with Server(url, "pod1", 0).connect() as connection:
                return connection.pgconn.ssl_in_use

        return self.network.inside(connect, self.host if from_its_host else None)

    def refusal(self, url):
        before = self.passwords_received
        with pytest.raises(StateError) as raised:
            self.network.inside(Server(url, "pod1", 0).has_state)
        assert self.passwords_received == before
        assert PASSWORD not in str(raised.value)
        return str(raised.value)


@pytest.fixture(scope="module")
def running(network):
    with contextlib.closing(Remote(network)) as server:
        yield server


@pytest.fixture
def remote(running, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PG", "SSL_CERT"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    services = {"far": f"host={ADDRESS}", "bare": "port=5432", "open": f"host={ADDRESS}\nsslmode=disable"}
    (tmp_path / ".pg_service.conf").write_text("".join(f"[{name}]\n{lines}\n" for name, lines in services.items()))
    running.offer_tls("on")
    return running


@pytest.mark.parametrize(
    ("rest", "environment"),
    [
        (f"{ADDRESS}/postgres", {}),
        (f"/postgres?host={ADDRESS}", {}),
        (f"/postgres?hostaddr={ADDRESS}", {}),
        (f"db.test/postgres?hostaddr={ADDRESS}", {}),
        (f"127.0.0.1,{ADDRESS}/postgres", {}),
        (f"/postgres?host=/nowhere,{ADDRESS}", {}),
        (f"127.0.0.1/postgres?host={ADDRESS}", {}),
        ("/postgres", {"PGHOST": ADDRESS}),
        ("/postgres", {"PGHOSTADDR": ADDRESS}),
        ("/postgres?service=far", {}),
        ("/postgres?service=far", {"PGHOST": "127.0.0.1"}),
        ("/postgres?service=bare", {"PGHOST": ADDRESS}),
        ("/postgres", {"PGSERVICE": "far"}),
        (f"{ADDRESS}/postgres", {"PGSSLMODE": "prefer"}),
    ],
)
def test_a_remote_server_gets_the_password_only_once_it_is_verified(remote, monkeypatch, rest, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    said = remote.refusal(LOGIN + rest)
    assert "certificate verify failed" in said
    assert ADVICE in said
    monkeypatch.setenv("PGSSLROOTCERT", str(remote.ca))
    before = remote.passwords_received
    assert remote.is_encrypted(LOGIN + rest)
    assert remote.passwords_received == before + 1


def test_a_remote_server_without_tls_gets_no_password(remote):
    remote.offer_tls("off")
    said = remote.refusal(f"{LOGIN}{ADDRESS}/postgres")
    assert "does not support SSL" in said
    assert "sslmode=disable" in said


@pytest.mark.parametrize("rest", [f"{UNNAMED_ADDRESS}/postgres?", f"localhost/postgres?hostaddr={ADDRESS}&"])
def test_a_certificate_for_another_name_is_refused(remote, rest):
    assert "does not match host name" in remote.refusal(f"{LOGIN}{rest}sslrootcert={remote.ca}")


@pytest.mark.parametrize("query", ["", "?sslmode=verify-full", "?sslrootcert=system"])
def test_the_systems_authorities_count(remote, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", str(remote.ca))
    assert remote.is_encrypted(f"{LOGIN}{ADDRESS}/postgres{query}")


def test_a_sites_authority_replaces_the_systems(remote, monkeypatch, tmp_path):
    url, users_own = f"{LOGIN}{ADDRESS}/postgres", tmp_path / ".postgresql/root.crt"
    monkeypatch.setenv("SSL_CERT_FILE", str(remote.ca))
    assert "verify failed" in remote.refusal(f"{url}?sslrootcert={remote.other_ca}")
    assert "does not exist" in remote.refusal(f"{url}?sslrootcert=/nowhere")
    # Anybody can get a public authority's certificate for some name.
    assert "root.crt" in remote.refusal(f"{url}?sslmode=verify-ca")
    users_own.parent.mkdir()
    shutil.copy(remote.other_ca, users_own)
    assert "verify failed" in remote.refusal(url)
    shutil.copy(remote.ca, users_own)
    assert remote.is_encrypted(url)


def test_a_stated_mode_is_kept(remote, monkeypatch):
    url = f"{LOGIN}{ADDRESS}/postgres"
    assert remote.is_encrypted(f"{url}?sslmode=require")
    assert remote.is_encrypted(f"{url}?sslmode=prefer")
    assert not remote.is_encrypted(f"{url}?sslmode=disable")
    assert not remote.is_encrypted(f"{LOGIN}/postgres?service=open")
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert not remote.is_encrypted(url)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.8.8.8", "db.test&hostaddr=127.0.0.1", "FOLDER"])
def test_this_machine_needs_no_tls(remote, host):
    remote.offer_tls("off")
    url = f"{LOGIN}/postgres?host={host.replace('FOLDER', str(remote.folder))}"
    assert not remote.is_encrypted(url, from_its_host=True)


def test_an_unknown_service_is_named(remote):
    assert 'service "typo" not found' in remote.refusal(f"{LOGIN}/postgres?service=typo")


def test_doctor_says_what_to_do_and_what_is_not_verified(remote, network, tmp_path):
    url = f"{LOGIN}{ADDRESS}/postgres"
    site = checkout(network, tmp_path, url, [remote.host], "alice")
    assert ADVICE in site.run("doctor", code=2).out
    site.environment["DB"] = f"{url}?sslmode=require"
    assert "so the server is not verified" in site.run("doctor").out


@pytest.mark.soak
def test_every_connection_of_a_worker_is_verified(remote, network, tmp_path):
    url, before = f"{LOGIN}{ADDRESS}/postgres", remote.passwords_received
    site = checkout(network, tmp_path, url, [remote.host], "alice", f"{STATE}\n{ONE_ZONE}")
    assert ADVICE in site.run("worker", "--zone", "east", code=1, within=120).err
    assert remote.passwords_received == before
    site.environment["DB"] = f"{url}?sslrootcert={remote.ca}"
    worker = Worker(site, "east").start()
    try:
        worker.ready()
        ours = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE client_addr IS NOT NULL"
        assert set(execute(remote.url("postgres"), ours)) == {(True,)}
    finally:
        worker.kill()

"""Generates a lab's keys, certificates and password, and pins them so that commands trust them."""

import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lifecycle.host.files import write_durably
from lifecycle.host.programs import run
from lifecycle.lab.layout import LabFolder, public_key_path
from lifecycle.lab.spec import GATEWAY, Bmc, LabSpec, Node


def generate_bmc_password(folder: LabFolder) -> None:
    write_durably(folder.bmc_password, secrets.token_urlsafe(18))


def generate_and_pin(folder: LabFolder, spec: LabSpec) -> None:
    """Generates all SSH keys and BMC certificates, and pins those of the machines that run from the start."""
    folder.state.mkdir(mode=0o700)
    folder.certificates.mkdir(mode=0o700)
    _generate_ssh_key(folder.client_key)
    _generate_ssh_key(folder.deploy_host_key)
    pins = []
    for device in spec.preinstalled:
        public_key = _generate_ssh_key(folder.host_key(device.name))
        pins.append(f"{GATEWAY if device.name == GATEWAY else device.address} {public_key}\n")
    folder.known_hosts.write_text("".join(pins))
    for node in spec.nodes:
        if node.bmc:
            certificate = _generate_bmc_identity(folder.bmc_identity(node.name), node.bmc)
            (folder.certificates / f"{node.bmc.address}_{node.bmc.port}.pem").write_bytes(certificate)


def renew(folder: LabFolder, node: Node) -> None:
    """Gives a server a new host key and BMC certificate, and pins neither."""
    if not node.blank:
        folder.host_key(node.name).unlink(missing_ok=True)
        _generate_ssh_key(folder.host_key(node.name))
    if node.bmc:
        _generate_bmc_identity(folder.bmc_identity(node.name), node.bmc)


def _generate_bmc_identity(path: Path, bmc: Bmc) -> bytes:
    key, certificate = _self_signed(bmc)
    write_durably(path, key + certificate)
    return certificate


def _generate_ssh_key(path: Path) -> str:
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path, purpose="generate an SSH key")
    return public_key_path(path).read_text().strip()


def _self_signed(bmc: Bmc) -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, bmc.address)])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(IPv4Address(bmc.address))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, certificate.public_bytes(pem)

"""`islo ssh --setup`: the keys, and the configuration of both ends, all in the state directory."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess

from . import CliError, container
from .home import Home

SUFFIX = ".islo"
_HOST_ALIAS = "islo-local"
# The default key exchange costs a tenth of a second of processor for each connection.
_SERVER = f"""\
HostKey {container.SSHD_FILES}/host-key
TrustedUserCAKeys {container.SSHD_FILES}/authority.pub
AuthorizedKeysFile none
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
UsePAM no
PidFile none
PrintMotd no
LogLevel ERROR
Subsystem sftp /usr/lib/openssh/sftp-server
"""
_BANNER = "Welcome to your sandbox. Activity here is logged.\n"


def config_path(home: Home) -> str:
    return f"{home.path}/ssh/config"


def server_directory(home: Home) -> str:
    return f"{home.path}/ssh/server"


def _write(path: str, text: str) -> None:
    with open(f"{path}.new", "w") as file:
        file.write(text)
    os.rename(f"{path}.new", path)


def _keygen(*argv: str) -> None:
    program = shutil.which("ssh-keygen", path=container.HOST_PATH)
    if not program:
        raise CliError("ssh-keygen is missing: install the package openssh-client")
    result = subprocess.run([program, "-q", *argv], stdin=subprocess.DEVNULL, capture_output=True,
                            text=True, env={"LC_ALL": "C"})
    if result.returncode:
        raise CliError(result.stderr.strip())


def _make_keys(client: str, server: str, is_known: bool) -> None:
    for key in (f"{client}/authority", f"{client}/key", f"{server}/host-key"):
        if not os.path.exists(key):
            _keygen("-t", "ed25519", "-N", "", "-C", "", "-f", key)
    _keygen("-s", f"{client}/authority", "-I", "islo-local", "-n", "islo", f"{client}/key.pub")
    shutil.copy(f"{client}/authority.pub", server)
    os.chown(f"{server}/host-key", *container.user())
    with open(f"{server}/host-key.pub") as file:
        _write(f"{client}/known-hosts", f"{_HOST_ALIAS} {file.read()}" if is_known else "")


def _client_config(home: Home, client: str, program: str) -> str:
    proxy = shlex.join(["/usr/bin/env", f"ISLO_LOCAL_HOME={home.path}", program]).replace("%", "%%")
    files = client.replace("%", "%%")
    return f"""\
Host *{SUFFIX}
    User islo
    ProxyCommand {proxy} ssh --proxy %h
    IdentityFile "{files}/key"
    CertificateFile "{files}/key-cert.pub"
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias {_HOST_ALIAS}
    UserKnownHostsFile "{files}/known-hosts"
    GlobalKnownHostsFile /dev/null
    StrictHostKeyChecking ask
    UpdateHostKeys no
"""


def set_up(home: Home, program: str) -> None:
    """`program` is the stand-in, for the proxy command. A second run keeps the keys."""
    if not os.access(container.SSHD, os.X_OK):
        raise CliError("sshd is missing: install the package openssh-server")
    client, server = os.path.dirname(config_path(home)), server_directory(home)
    with home.lock():
        os.makedirs(server, exist_ok=True)
        _make_keys(client, server, not home.switches().new_host_key)
        _write(f"{server}/config", _SERVER)
        _write(f"{server}/banner", _BANNER)
        _write(config_path(home), _client_config(home, client, program))

import os
import socket
from unittest.mock import Mock

import pytest

from lifecycle.host.peers import is_another_user


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")])
def test_a_client_counts_as_ours_only_while_it_is_seen_to_be(monkeypatch, family, host):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(family) as client:
        client.connect((host, server.getsockname()[1]))
        accepted, (address, port) = server.accept()
        with accepted:
            assert not is_another_user(address, port)
            assert is_another_user("127.0.0.2", port)
            with monkeypatch.context() as patch:
                patch.setattr(os, "geteuid", Mock(return_value=os.geteuid() + 1))
                assert is_another_user(address, port)
            # The kernel lists a closed socket as root's.
            client.close()
            assert is_another_user(address, port)

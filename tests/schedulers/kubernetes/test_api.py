"""The client against a stand-in that gives prepared answers."""

import contextlib
import json
import logging
import sys

import pytest

from lifecycle.errors import TargetError
from lifecycle.schedulers.kubernetes.api import POD, ApiError, Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.connection import Connection
from lifecycle.site.model import KubernetesAccess
from tests.host.test_http import serving

SECRET = Kind("v1", "Secret", "secrets", True)


def answer(status, document):
    body = json.dumps(document).encode()
    return b"HTTP/1.1 %d X\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
        status,
        len(body),
        body,
    )


def api_at(port, folder, user):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "a", "user": user}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    access = KubernetesAccess(controller="head", kubeconfig="kubeconfig")
    return contextlib.closing(KubernetesApi(lambda: Connection(access, folder, None, None)))


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_requests_are_logged_without_the_token_and_a_secrets_data(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    secret = {"metadata": {"name": "a", "namespace": "team"}, "data": {"key": "hush"}}
    answers = [
        answer(200, secret),
        answer(422, {"reason": "Invalid", "message": 'data[key]: Invalid value: "hush"'}),
        answer(403, {"reason": "Forbidden", "message": "it may not get pods"}),
    ]
    with serving(*answers) as (port, requests), api_at(port, tmp_path, {"token": "hush"}) as api:
        assert api.apply(SECRET, secret) == secret
        with pytest.raises(ApiError):
            api.apply(SECRET, secret)
        with pytest.raises(ApiError):
            api.get(POD, "a", "team")
    assert b"Bearer hush" in requests[0]
    assert "Kubernetes: PATCH /api/v1/namespaces/team/secrets/a?fieldManager=lifecycle" in caplog.text
    assert "received Invalid\n" in caplog.text
    assert "received Forbidden: it may not get pods" in caplog.text
    assert "hush" not in caplog.text


@pytest.mark.parametrize("output", ["hush", "{}"])
def test_a_login_program_that_prints_no_token_is_named(tmp_path, caplog, output):
    caplog.set_level(logging.DEBUG)
    program = {"command": sys.executable, "args": ["-c", f"print({output!r})"]}
    user = {"exec": program | {"apiVersion": "client.authentication.k8s.io/v1beta1"}}
    with serving() as (port, _), api_at(port, tmp_path, user) as api, pytest.raises(TargetError, match="no token"):
        api.get(POD, "a", "team")
    assert "hush" not in caplog.text

import re
import time
from contextlib import closing

import httpx
import pytest
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response

from fedlark_cloud.rest import access, guard
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.wire.credentials import Credential
from support.web import SMALL, TOKEN, running_cloud

OPEN = {"/healthz", "/v1/status", "/metrics"}


def stranger(cloud, **options):
    return httpx.Client(base_url=cloud.url, trust_env=False, **options)


def test_every_route_but_three_refuses_a_missing_wrong_revoked_or_device_credential(cloud):
    run_id = cloud.finished_run(methods=["fedavg"], rounds=1)
    valid, revoked = cloud.client.add_device(["car-1"]), cloud.client.add_device(["car-2"])
    cloud.client.revoke_device(revoked.device.id)
    tokens = ["", "wrong", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), cloud.link.split("code=")[1]]
    for issued in (valid, revoked):
        tokens += [issued.credential, Credential.parse(issued.credential).token]
    headers = [{}, {"Authorization": TOKEN}, {"Authorization": b"Bearer \xff\xfe"}]
    headers += [{"Authorization": f"Bearer {token}".strip()} for token in tokens]
    paths = cloud.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [("get", path) for path in ("/", "/openapi.json", "/static/main.js", "/unknown", "/v1/status/")]
    assert len(routes) >= 25
    assert {
        path for path, methods in paths.items() if not all("security" in one for one in methods.values())
    } == OPEN

    with stranger(cloud) as http:
        for method, path in routes:
            url = path.format(run_id=run_id, device_id=valid.device.id, schedule_id="3fa9c1")
            for header in headers:
                while (status := http.request(method, url, headers=header, json={}).status_code) == 429:
                    time.sleep(0.1)
                assert status == (200 if path in OPEN else 401), (method, path, header)
        assert http.get("/v1/runs", params={"token": TOKEN}).status_code in (401, 429)
    assert [run.state for run in cloud.client.runs()] == ["finished"]
    assert [device.revoked_at is None for device in cloud.client.devices()] == [True, False]


def test_open_routes_name_no_node_path_or_label(cloud):
    cloud.finished_run()
    cloud.fleet.fault = "link01: /srv/secret/link01.csv has no column 'error'"
    run_id = cloud.client.submit(name="secret plan").id
    assert list(cloud.client.follow(run_id))[-1].state == "failed"
    with stranger(cloud) as http:
        text = "".join(http.get(path).text for path in OPEN)
    assert '"state":"failed"' in text
    assert not re.search(r"link\d|secret|agent-1", text)
    assert cloud.client.status().run.error == cloud.fleet.fault


def test_the_logged_link_signs_in_and_the_log_lacks_the_token(tmp_path, caplog):
    with caplog.at_level("INFO"), running_cloud(tmp_path) as cloud, stranger(cloud) as browser:
        link = re.search(r"dashboard: (\S+)", caplog.text)[1]
        assert TOKEN not in caplog.text
        assert browser.get(link + "x").status_code == 401 and not browser.cookies
        cookie = browser.get(link).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
        page = browser.get("/")
        assert "New run" in page.text and "frame-ancestors 'none'" in page.headers["content-security-policy"]
        browser.post("/sign-out", headers={"X-Fedlark": "1"})
        assert browser.get("/v1/runs").status_code == 401


def test_a_session_changes_nothing_without_the_header_that_other_origins_cannot_send(cloud):
    body = {"settings": SMALL}
    with stranger(cloud, headers={"Origin": "http://127.0.0.1:1"}) as browser:
        assert browser.post("/sign-in", data={"token": f" {TOKEN}\n"}).status_code == 303
        assert browser.get("/v1/runs").status_code == 200
        assert browser.post("/v1/runs", json=body).status_code == 403
        assert browser.delete("/v1/devices/any").status_code == 403
        preflight = browser.options("/v1/runs", headers={"Access-Control-Request-Headers": "x-fedlark"})
        assert not any(name.startswith("access-control") for name in preflight.headers)
        assert cloud.client.runs() == []
        assert browser.post("/v1/runs", json=body, headers={"X-Fedlark": "1"}).status_code == 201


def test_an_expired_or_altered_session_is_refused(cloud, monkeypatch):
    monkeypatch.setattr(access, "SESSION_S", -1)
    with stranger(cloud) as http:
        name, value = http.get(cloud.link).headers["set-cookie"].split(";")[0].split("=")
        for forged in (value, f"{value}x", ""):
            assert http.get("/v1/runs", headers={"Cookie": f"{name}={forged}"}).status_code == 401


def test_a_session_outlives_a_restart_but_a_signed_out_cookie_never_works_again(tmp_path):
    def signed_in(cloud):
        with stranger(cloud) as http:
            return {"Cookie": http.get(cloud.link).headers["set-cookie"].split(";")[0], "X-Fedlark": "1"}

    def statuses(cloud):
        with stranger(cloud) as http:
            started = http.post("/v1/runs", json={"settings": SMALL}, headers=ended)
            return started.status_code, http.get("/v1/runs", headers=kept).status_code

    with running_cloud(tmp_path) as cloud, stranger(cloud) as http:
        ended, kept = signed_in(cloud), signed_in(cloud)
        with http.stream("GET", "/v1/events", headers=ended) as events:
            assert http.post("/sign-out", headers=ended).status_code == 204
            assert events.read().count(b"event: status") <= 2
        assert statuses(cloud) == (401, 200)
    with running_cloud(tmp_path) as cloud:
        assert statuses(cloud) == (401, 200)


@pytest.mark.parametrize(
    ("headers", "public_url", "is_secure"),
    [
        ({}, None, False),
        ({"X-Forwarded-Proto": "https, http"}, None, True),
        ({"Forwarded": "for=192.0.2.1;proto=https"}, None, True),
        ({"Origin": "https://fedlark.example"}, None, True),
        ({}, "https://fedlark.example", True),
        ({"Origin": "http://127.0.0.1:8000"}, "https://fedlark.example", False),
    ],
)
def test_the_cookie_is_secure_behind_a_tls_proxy_at_any_address(tmp_path, headers, public_url, is_secure):
    scope = {"type": "http", "scheme": "http", "path": "/", "headers": Headers(headers).raw}
    with closing(SqliteStore(tmp_path / "store")) as store:
        access.Access(TOKEN, store, public_url).start_session(Request(scope), response := Response())
    assert ("Secure" in response.headers["set-cookie"]) == is_secure


def test_a_flood_of_wrong_tokens_is_limited_and_does_not_lock_the_operator_out(cloud, monkeypatch):
    monkeypatch.setitem(guard.REQUESTS_PER_S, "stranger", 1)
    with stranger(cloud) as http:
        limited = next(answer for _ in range(200) if (answer := http.get("/v1/runs")).status_code == 429)
        assert limited.headers["retry-after"] == "1" and limited.json()["code"] == "too_many_requests"
        assert http.get("/healthz").status_code == cloud.http.get("/v1/runs").status_code == 200


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_past_the_limit_is_refused(finished, is_chunked):
    body = b'{"name": "' + b"x" * guard.MAX_BODY_BYTES + b'"}'
    content = iter([body]) if is_chunked else body
    answer = finished[0].http.post("/v1/runs", content=content, headers={"Content-Type": "application/json"})
    assert (answer.status_code, answer.json()["code"]) == (413, "too_large")

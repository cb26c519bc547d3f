import ipaddress
import json
import socket
import stat
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from commands import descendants, finish, is_gone, run, sockets_of, start, wait_until


def get(url, token):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_two_private_nodes_run_until_sigterm_and_leave_nothing():
    process = start("cluster", "--json")
    try:
        line = process.stdout.readline()
        found = json.loads(line)
        path = Path(found["token_path"])
        token, children = path.read_text(), descendants(process)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert sum(child.name() == "raylet" for child in children) == 2
        assert get(f"{found['jobs_url']}/api/jobs/", token) == []
        with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
            get(f"{found['jobs_url']}/api/jobs/", "wrong")
        hosts = {s.laddr.ip for s in sockets_of(children) if s.status == psutil.CONN_LISTEN}
        assert hosts and all(map(is_loopback, hosts))
    finally:
        process.terminate()
        out, err = finish(process)
    assert out == ""
    assert token not in line + err
    assert not path.exists()
    wait_until(lambda: all(map(is_gone, children)), seconds=30)


def test_a_taken_port_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, err = run("cluster", "--port", taken.getsockname()[1], status=2)
    assert "Choose another --port" in err

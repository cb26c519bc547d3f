import json
import shlex
from importlib import metadata

import jsonschema
import pytest
import typer.main
import yaml
from commands import ROOT

from rlsys.cli import app
from rlsys.execution.jobs_api import TIME_TO_STOP
from rlsys.job.load import load_job, parse_overrides


def load(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_launcher_file_fits_rays_schema():
    schema = metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(load("launcher-aws.yaml"), json.loads(schema.read_text()))


def test_the_launcher_opens_nothing_to_the_world():
    config = load("launcher-aws.yaml")
    assert (config["auth_mode"], config["provider"]["use_internal_ips"]) == ("token", True)
    assert all(
        t["node_config"]["SecurityGroupIds"] for t in config["available_node_types"].values()
    )
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_job_runs_on_the_same_private_cluster_as_the_standing_one():
    spec = load("raycluster.yaml")["spec"]
    assert load("rayjob.yaml")["spec"]["rayClusterSpec"] == spec
    assert spec["authOptions"]["mode"] == "token"
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not spec["headGroupSpec"].get("enableIngress")


def test_a_stopped_job_has_time_for_a_checkpoint_on_every_kind_of_cluster():
    ((name, seconds),) = TIME_TO_STOP.items()
    (head,) = load("raycluster.yaml")["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {"name": name, "value": seconds} in head["env"]
    assert f"{name}={seconds} ray start" in load("launcher-aws.yaml")["head_start_ray_commands"][-1]


def test_the_launcher_is_told_the_machines_image_and_the_users_home():
    node_types = load("launcher-aws.yaml")["available_node_types"].values()
    assert all(node_type["node_config"]["ImageId"] for node_type in node_types)
    assert "ENV HOME=/home/ray" in (ROOT / "cluster" / "Dockerfile").read_text().splitlines()


def test_the_manifests_name_the_ray_that_the_image_installs():
    version = load("raycluster.yaml")["spec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()


def test_a_retried_job_resumes_with_a_command_that_rlsys_accepts():
    spec = load("rayjob.yaml")["spec"]
    program, name, *words = shlex.split(spec["entrypoint"])
    given = typer.main.get_command(app).commands[name].make_context(name, words).params
    job = load_job(given["job"], parse_overrides(list(given["settings"])))
    assert (program, given["resume"], given["out"][:5]) == ("rlsys", True, "s3://")
    assert spec["backoffLimit"] > 0
    assert job.portable
    assert job.runtime.placement_timeout_s >= 600


@pytest.mark.parametrize("needed", ["constraints.txt", "pyproject.toml", "rlsys/", "jobs/"])
def test_the_image_is_given_what_it_installs(needed):
    assert f"!{needed}" in (ROOT / ".dockerignore").read_text().splitlines()
    assert (ROOT / needed).exists()

"""Whose credentials reach S3, how they are renewed, and where boto3 comes from."""

import base64
import datetime
import functools
import http.server
import importlib.metadata
import io
import json
import os
import threading
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import kube, s3
from support.files import write
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.capture import sources
from jupyter_mltrain.runtime.storage.object_store import Refused
from jupyter_mltrain.submit.submission import Submission

pytestmark = kube.takes_turns

EXPIRED = (400, "ExpiredToken", {})


@pytest.fixture
def gateway(bucket, seaweed, monkeypatch):
    with s3.Gateway(seaweed) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


def keys_of(user):
    return {
        "AWS_ACCESS_KEY_ID": s3.key_of(user),
        "AWS_SECRET_ACCESS_KEY": os.environ["AWS_SECRET_ACCESS_KEY"],
    }


def secret_of(namespace, run):
    [secret] = [each for each in namespace.get("secrets") if each["metadata"]["name"] == run.name]
    return b"".join(map(base64.b64decode, secret["data"].values()))


def hasten_secrets(namespace):
    """The kubelet updates a pod's Secrets about once a minute, and whenever the pod changes."""
    namespace.kubectl("annotate", "pod", namespace.pod_of("worker-0"), "again=yes")


def test_pods_use_the_keys_of_their_secret_and_follow_its_changes(namespace, gateway):
    namespace.apply(kube.make("Secret", "aws", stringData=keys_of("pods")))
    run = mlt.tfjob(f"print('training')\n{gate('/tmp/go')}answer = 42", secret="aws")
    until(run.logs)
    assert s3.key_of("user").encode() not in secret_of(namespace, run)

    gateway.refusal = lambda request: request.key == s3.key_of("pods") and EXPIRED
    namespace.apply(kube.make("Secret", "aws", stringData=keys_of("next")))
    hasten_secrets(namespace)
    namespace.open_gate("worker-0")

    assert (run.wait().outputs["answer"], codes(run)) == (42, [])
    writers = {each.key for each in gateway.requests if f"/{run.name}/" in each.path}
    assert {s3.key_of("pods"), s3.key_of("next")} <= writers


def test_a_profiles_keys_are_lent_as_a_last_resort_and_renewed(namespace, gateway, monkeypatch):
    def log_in(user):
        keys = {"AccessKeyId": s3.key_of(user), "SecretAccessKey": gateway.secret}
        # With this time, boto3 asks again whenever it needs them.
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=9)
        keys |= {"Version": 1, "SessionToken": f"token-of-{user}", "Expiration": soon.isoformat()}
        write("keys.new", json.dumps(keys)).replace("keys.json")

    log_in("user")
    profile = f"""
        [profile lab]
        endpoint_url = {gateway.url}
        region = lab-north-1
        credential_process = cat {Path("keys.json").absolute()}
    """
    write(os.environ["AWS_CONFIG_FILE"], profile)
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    run = mlt.tfjob(f"print('training')\n{gate('/tmp/go')}answer = 42")
    until(run.logs)

    gateway.refusal = lambda request: request.key == s3.key_of("user") and EXPIRED
    log_in("next")
    until(lambda: b"token-of-next" in secret_of(namespace, run))
    hasten_secrets(namespace)
    namespace.open_gate("worker-0")

    assert (run.wait().outputs["answer"], codes(run)) == (42, ["aws-keys-lent"])
    for request in gateway.requests:
        authorization = request.headers["Authorization"]
        assert "/lab-north-1/" in authorization
        assert ("Content-Type" in request.headers) == ("content-type" in authorization)
    until(lambda: [gateway.secret.encode() in secret_of(namespace, run)] == [False])


@pytest.mark.thorough
def test_files_of_a_replica_that_do_not_fit_cost_the_run_nothing_else(gateway):
    full = (403, "QuotaExceeded", {})
    gateway.refusal = lambda each: each.command == "PUT" and "replica-files/" in each.path and full
    code = "import jupyter_mltrain as mlt\nopen(mlt.replica().name, 'w').close()\nanswer = 42"
    run = mlt.tfjob(code, workers=2).wait()

    assert (run.outputs["answer"], [each.name for each in run.artifacts]) == (42, ["worker-0"])
    assert "worker-1 wrote did not come back" in kube.finding(run, "output-skipped").message


def test_an_identity_of_the_pods_keeps_our_keys_here(namespace, gateway):
    account = kube.make("ServiceAccount", "trainer")
    account["metadata"]["annotations"] = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/a"}
    namespace.apply(account, kube.make("Secret", "other", stringData={"DATABASE": "x"}))

    def lends(**options):
        code = sources.from_cell("pass", {})
        submission = Submission("tfjob", code, None, {"dry_run": True, **options})
        return "aws-keys-lent" in [finding.code for finding in submission.findings]

    assert lends(secret="other")
    assert not lends(service_account="trainer")
    assert not lends(secret="other:/home/user/.aws")
    assert not lends(env={"AWS_EC2_METADATA_DISABLED": "false"})
    assert {request.command for request in gateway.requests} == {"GET"}  # as it is a dry run


def test_settings_that_boto3_cannot_use_are_named(bucket, monkeypatch):
    def refusal():
        with pytest.raises(mlt.Error) as caught:
            mlt.tfjob("pass")
        assert caught.value.code == "bad-store"
        return caught.value.message

    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:1")
    assert "Invalid endpoint" in refusal()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    login = write("login.sh", "echo The session has expired >&2; exit 1")
    write(os.environ["AWS_CONFIG_FILE"], f"[default]\ncredential_process = sh {login}")
    assert "The session has expired" in refusal()
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "(absent) could not be found" in refusal()


def test_the_buckets_region_is_followed_and_the_first_error_is_told(gateway, seaweed):
    store = s3.store("s3://training/parts", seaweed | {"AWS_ENDPOINT_URL": gateway.url})
    moved = (301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-3"})
    gateway.refusal = lambda each: "/eu-west-3/" not in each.headers["Authorization"] and moved
    store.put("small", io.BytesIO(b"abc"), 3)
    assert store.sizes("") == {"small": 3}

    refusals = {"PUT": (403, "QuotaExceeded", {}), "DELETE": (403, "AccessDenied", {})}
    gateway.refusal = lambda request: refusals.get(request.command)
    with pytest.raises(Refused, match="QuotaExceeded"):
        store.put("large", io.BytesIO(bytes(17 << 20)), 17 << 20)
    assert gateway.requests[-1].command == "DELETE"


def repack(name, folder):
    """Make a wheel of an installed package, and of all that it needs."""
    package = importlib.metadata.distribution(name)
    file = folder / f"{name.replace('-', '_')}-{package.version}-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        for path in package.files:
            if path.suffix != ".pyc" and ".." not in path.parts:
                wheel.write(path.locate(), path)
    for requirement in map(Requirement, package.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            repack(requirement.name, folder)


@pytest.mark.thorough
def test_boto3_is_installed_for_the_agent_alone_if_the_image_lacks_it(bucket, tmp_path):
    offline = {"PIP_NO_INDEX": "1"}
    error = failure_of(mlt.tfjob("pass", image=kube.given("IMAGE_PLAIN"), env=offline))
    assert (error.code, "needs boto3" in error.message) == ("pip-failed", True)

    repack("boto3", tmp_path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    address = kube.given("HOST_ADDRESS")
    with http.server.ThreadingHTTPServer((address, 0), handler) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        links = {"PIP_FIND_LINKS": f"http://{address}:{index.server_port}"}
        env = {**offline, **links, "PIP_TRUSTED_HOST": address}
        code = "import importlib.util\nfound = importlib.util.find_spec('boto3')"
        run = mlt.tfjob(code, image=kube.given("IMAGE_TORCH"), env=env).wait()
        index.shutdown()

    assert run.outputs["found"] is None

"""`deploy/`, against a real kube-apiserver, and the image's command line in a sandbox."""

import json
import os
import re
import socket
import subprocess
import time

import pytest
import yaml
from conftest import BINARY, ROOT, SAMPLE

DEPLOY = ROOT / "deploy"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """For a namespace that enforces the `restricted` level. A warning is an error."""
    folder, (etcd, peer, api) = tmp_path_factory.mktemp("cluster"), (free_port() for _ in range(3))
    subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True)
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    store = f"http://127.0.0.1:{etcd}"
    commands = [
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls=http://127.0.0.1:{peer}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={api} --cert-dir=."
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens"
        " --service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test",
    ]
    servers = [subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL) for command in commands]

    def run(*arguments, text=None):
        access = [f"--server=https://127.0.0.1:{api}", "--token=secret", "--certificate-authority=apiserver.crt"]
        command = ["kubectl", *access, "--kubeconfig=/dev/null", "--warnings-as-errors", "-n", "voice", *arguments]
        return subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True)

    try:
        deadline = time.monotonic() + 120
        while (created := run("create", "namespace", "voice")).returncode:
            assert time.monotonic() < deadline, created.stderr
            time.sleep(1)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        assert run("label", "namespace", "voice", *levels).returncode == 0
        assert run("create", "serviceaccount", "default").returncode == 0
        yield run
    finally:
        for server in servers:
            server.kill()
            server.wait()


def apply(kubectl, text):
    return kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", text=text)


def test_the_sidecar_is_admitted_as_restricted(kubectl):
    manifest = (DEPLOY / "sidecar.yaml").read_text()
    assert (admitted := apply(kubectl, manifest)).returncode == 0, admitted.stderr
    assert (
        "violates PodSecurity" in apply(kubectl, manifest.replace("runAsNonRoot: true", "runAsNonRoot: false")).stderr
    )


@pytest.mark.parametrize(
    "values", ["", ",gpu=true,tlsSecret=tls,adminTokenSecret=a,autoscaling.enabled=false,env.DUPLEXD_STALL_MS=900"]
)
def test_the_chart_and_its_pods_are_admitted_as_restricted(kubectl, values):
    rendered = subprocess.check_output(
        ["helm", "template", "pool", DEPLOY / "chart", f"--set=tokenSecret=token{values}"], text=True
    )
    objects = {found["kind"]: found for found in yaml.safe_load_all(rendered)}
    assert {"Service", "PodDisruptionBudget", "NetworkPolicy"} < set(objects)
    assert ("HorizontalPodAutoscaler" in objects) == (not values)
    spec = objects["Deployment"]["spec"]["template"]["spec"]
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pool"}, "spec": spec})
    for text in (rendered, pod):
        assert (admitted := apply(kubectl, text)).returncode == 0, admitted.stderr
    assert subprocess.run([BINARY, *spec["containers"][0]["args"], "--help"], capture_output=True).returncode == 0


def test_the_images_command_runs_as_nobody_on_a_read_only_root_with_no_network(tmp_path):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    command = [
        word for key in ("ENTRYPOINT", "CMD") for word in json.loads(re.search(rf"^{key} (.*)", dockerfile, re.M)[1])
    ]
    user = re.search(r"^USER (\d+)", dockerfile, re.M)[1]
    subprocess.run(
        [BINARY, "pull"], env=os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": f"{tmp_path}/hub"}, check=True
    )
    root = [
        word
        for path in ("/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64")
        for word in ("--ro-bind-try", path, path)
    ]
    files = ["--ro-bind", BINARY, command[0], "--ro-bind", tmp_path, "/models", "--ro-bind", SAMPLE, "/call.wav"]
    sandbox = [
        "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--uid",
        user,
        "--gid",
        user,
        "--cap-drop",
        "ALL",
        *root,
        *files,
    ]
    sandbox += ["--ro-bind", *["/etc/ssl/certs/ca-certificates.crt"] * 2]
    sandbox += ["--dev", "/dev", "--remount-ro", "/", "--clearenv", "--setenv", "HF_HOME", "/models"]
    script = f"""set -e; id -u; "$@" &
        until {command[0]} run --server 127.0.0.1:50051 /call.wav; do kill -0 $!; sleep 0.2; done
        exec 3<>/dev/tcp/127.0.0.1/9090; printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3
        kill $!; wait $!"""
    done = subprocess.run([*sandbox, "bash", "-c", script, "-", *command], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stdout.startswith(user), done.stderr
    assert "reserve a table" in done.stdout and " 200 OK" in done.stdout

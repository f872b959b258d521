"""What a daemon holds on to."""

import os
import platform
import subprocess
import sys

import psutil
import pytest

from benchmarks.large import write_site
from tests.daemon.tables import save, table
from tests.daemons import eventually


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators decide for themselves")
def test_the_memory_of_a_large_job_and_of_a_large_model_goes_back(sites, tmp_path):
    daemons = sites.add("a", "b", "c")
    processes = [psutil.Process(site.process.pid) for site in daemons]
    fresh = max(process.memory_info().rss for process in processes)
    files = [write_site(tmp_path, site, rows, 50) for site, rows in enumerate((100_000, 2000, 2000))]
    sites.share_all(files, "--trust-exact", "members")
    assert daemons[0].result(daemons[0].begin(label="y", model="logistic"))["converged"]
    eventually(lambda: max(process.memory_info().rss for process in processes) < fresh + 12e6, 30)

    wide = {"hidden_layer_sizes": "900,900", "max_iter": 1, "local_steps": 1}
    sites.share_all(
        save(tmp_path, [table(seed) for seed in range(3)]), "--trust-exact", "members", name="small"
    )
    job = daemons[0].begin("small", label="y", model="mlp", params=wide)
    daemons[0].run("result", job, "--out", tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size > 15e6
    eventually(lambda: max(process.memory_info().rss for process in processes) < fresh + 12e6, 30)


@pytest.mark.parametrize("chosen", [{}, {"SSL_CERT_FILE": "/etc/own-authority.pem"}])
def test_the_certificates_that_a_daemon_trusts_stay_the_operators_choice(chosen):
    script = "import os, p2pnode.memory as m; m.prepare(); print(os.environ.get('SSL_CERT_FILE'))"
    environment = {name: value for name, value in os.environ.items() if name != "SSL_CERT_FILE"} | chosen
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == str(chosen.get("SSL_CERT_FILE"))

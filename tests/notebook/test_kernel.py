"""The Python API in a real Jupyter kernel that has no ipywidgets."""

import sys

from jupyter_client.manager import KernelManager

CELL = """
import sys
sys.modules["ipywidgets"] = None
import p2pnode
x = [at * 7 % 20 for at in range(20)]
site = {"x": x, "y": [3 * each for each in x]}
slope = p2pnode.simulate([site], model="linear", label="y", holdout=False)["coef"]["x"]
"""


def test_a_frame_is_shared_in_a_plain_kernel(tmp_path):
    manager = KernelManager(transport="ipc", connection_file=str(tmp_path / "k.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        reply = client.execute_interactive(CELL, user_expressions={"slope": "round(slope, 6)"}, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"].get("evalue")
    assert reply["content"]["user_expressions"]["slope"]["data"]["text/plain"] == "3.0"

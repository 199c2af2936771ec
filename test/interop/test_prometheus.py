import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def test_the_metrics_pass_the_linter_and_have_what_the_rules_use(serve, examples):
    metrics = serve("demo").send("GET", "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    used = set(re.findall(r"scd_(?:replication|derived|last_batch)_\w+", (examples / "alerts.yaml").read_text()))
    assert used and all(f"\n{name}{{" in metrics for name in used)


def test_the_rules_fire():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")], check=True)

import signal
import subprocess
import sys

import pytest

STOPPED = """
import signal, sys
from statenc.analyses.tables.folders import replacing
with replacing(sys.argv[1], "analysis") as outer:
    with replacing(outer / "model", "model") as inner:
        (inner / "weights").write_text("half")
        signal.raise_signal(signal.SIGTERM)
        print("went on")
"""

HANDLED = "import signal; signal.signal(signal.SIGTERM, lambda *_: None)\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_sigterm_removes_drafts_and_still_ends_the_process(tmp_path):
    done = subprocess.run([sys.executable, "-c", STOPPED, tmp_path / "out"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, b"", b"")
    assert not list(tmp_path.iterdir())


def test_a_programs_own_handler_is_respected(tmp_path):
    subprocess.run([sys.executable, "-c", HANDLED + STOPPED, tmp_path / "out"], check=True)
    assert (tmp_path / "out" / "model" / "weights").exists()

import subprocess
import sys
from pathlib import Path


def test_with_real_taichi():
    """In a process of its own: Taichi flushes subnormals to zero, and does not survive a fork."""
    cases = Path(__file__).with_name("taichi_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr

import shutil
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def directory():
    """Not `tmp_path`, which the user that root becomes could not reach."""
    if sys.platform != "linux":
        pytest.skip("The sandbox needs Linux.")
    path = Path(tempfile.mkdtemp(prefix="longturn-sandbox-", dir="/var/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)

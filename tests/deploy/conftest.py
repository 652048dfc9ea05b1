import os
import sys
from pathlib import Path

import pytest

from tests.deploy import image


@pytest.fixture(scope="session")
def image_programs(tmp_path_factory):
    """Where the image's own `longturn` and `python` are."""
    if not os.environ.get("LONGTURN_TEST_IMAGE"):
        pytest.skip("installs from a package index; scripts/check-deploy runs it")
    return image.build(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="session")
def programs(request):
    """The image's programs if it is being checked too, and otherwise those of the checkout."""
    if os.environ.get("LONGTURN_TEST_IMAGE"):
        return request.getfixturevalue("image_programs")
    return Path(sys.executable).parent

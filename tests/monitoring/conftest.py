import uuid

import pytest


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "gates [1]")
    return f"{request.getfixturevalue('s3_bucket')}/{uuid.uuid4().hex}"

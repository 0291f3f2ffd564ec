import pytest

from app.core.broker import create_celery
from app.core.database import build_database_url
from app.core.settings import Settings, load_settings
from reference.errors import SetupError


def test_assignments_are_separated_by_commas(monkeypatch):
    monkeypatch.setenv("KERNELRANK_ASSIGNMENTS", "conv2d, /courses/my softmax")
    assert load_settings().assignments == ["conv2d", "/courses/my softmax"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("LEASE_S", "0"), ("URL", "grader"), ("URL", "https://example.edu/a"), ("ASSIGNMENTS", ",")],
)
def test_the_error_names_the_invalid_setting(monkeypatch, name, value):
    monkeypatch.setenv(f"KERNELRANK_{name}", value)
    with pytest.raises(SetupError, match=f"KERNELRANK_{name}"):
        load_settings()


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "sqlite://",
        "oracle://user:hunter2@host/name",
        "postgresql://user:at@hunter2@host/name",
        "redis://:hunter2/slash@host/0",
        "redis://:2#hunter2@host/0",
        "redis://:hunter2@host/name",
        "redis://:hunter2@host/0?socket_timeout=3",
    ],
)
def test_an_invalid_url_is_rejected_without_leaking_its_password(url, tmp_path):
    with pytest.raises(SetupError, match="KERNELRANK_DATABASE_URL") as database_error:
        build_database_url(Settings(database_url=url), tmp_path)
    with pytest.raises(SetupError, match="KERNELRANK_BROKER_URL") as broker_error:
        create_celery(url)
    assert "hunter2" not in f"{database_error.value} {broker_error.value}"

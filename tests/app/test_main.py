from dataclasses import replace

from sqlalchemy import URL

from app.core.database import create_database_engine
from tests.support.course import API, Course


def test_health_depends_on_the_database(course, site, tmp_path):
    assert course.public.get("/healthz").json() == {"status": "ok"}
    disconnected = Course(
        replace(site, engine=create_database_engine(URL.create("sqlite", database=f"{tmp_path}/absent/db")))
    )
    for path in ("/healthz", API):
        response = disconnected.public.get(path)
        assert (response.status_code, response.json()["error"]["code"]) == (503, "unavailable")


def test_the_schema_describes_the_api_and_its_errors(course):
    schema = course.public.get("/api/v1/openapi.json").json()
    assert all(path.startswith(("/api/v1/", "/healthz")) for path in schema["paths"])
    responses = schema["paths"]["/api/v1/assignments/{slug}/submissions"]["post"]["responses"]
    assert set(responses) == {"202", "4XX", "5XX"}

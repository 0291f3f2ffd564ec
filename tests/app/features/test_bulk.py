from app.features.submissions import bulk
from tests.support.course import FILES, SPEC


def test_sources_are_complete_across_query_and_fetch_batches(site, student, monkeypatch):
    monkeypatch.setattr(bulk, "SUBMISSIONS_PER_QUERY", 2)
    monkeypatch.setattr(bulk, "FILES_IN_MEMORY", 3)
    versions = [FILES | {SPEC.files.kernel: b"// %d" % index} for index in range(3)]
    expected = [(student.submit(files), files) for files in versions]
    with site.open_session() as db:
        assert (
            list(bulk.iter_sources(db, [submission_id for submission_id, _ in reversed(expected)]))
            == expected
        )

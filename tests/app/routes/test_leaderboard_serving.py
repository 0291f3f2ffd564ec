"""The board is cached for everyone, and must still be right for each viewer."""

import asyncio
import re
import threading
import time
from datetime import timedelta
from unittest.mock import Mock

import pytest
from sqlalchemy import update

from app.core.database import get_current_time
from app.features.assignments.catalogue import get_assignment
from app.models.accounts import User
from app.models.grading import Run, RunReason, RunState
from app.routes.leaderboard import cache
from app.web import pager
from tests.support.course import API, PAGE, SPEC, make_correct_result, sqlite_only

BOARDS = (f"{API}/leaderboard", f"{PAGE}/leaderboard")


def get_own_submission_ids(browser, **params):
    return re.findall(r'href="/submissions/(\d+)">You', browser.get(BOARDS[1], params=params).text)


@pytest.fixture
def long_max_age(monkeypatch):
    monkeypatch.setattr(cache, "MAX_AGE_S", 600)


def test_each_viewer_gets_only_their_own_page(course, staff, long_max_age):
    first, second = course.add_user().sign_in(), course.add_user().sign_in()
    first_id, second_id = (
        course.submit_and_grade(first, make_correct_result(1)),
        course.submit_and_grade(second, make_correct_result(2)),
    )
    browsers = (first.browser, second.browser, staff.sign_in().browser, course.public)
    assert [get_own_submission_ids(browser) for browser in browsers] == [
        [str(first_id)],
        [str(second_id)],
        [],
        [],
    ]
    pages = [browser.get(BOARDS[1]) for browser in browsers]
    assert ["Audit log" in page.text for page in pages] == [False, False, True, False]
    assert len({page.headers["etag"] for page in pages}) == len(pages)
    assert pages[0].text.count(f'class="name">{first.user.alias}') == 1
    assert "Content-Security-Policy" in pages[0].headers
    staff.post_action(f"/people/{first.user.id}/reset-access").raise_for_status()
    assert first.browser.get(BOARDS[1]).text == pages[-1].text


def test_etags_change_with_the_board_and_not_with_late_work(course, student, staff):
    def get_statuses(etags):
        pairs = zip(BOARDS, etags, strict=True)
        return [course.public.get(path, headers={"If-None-Match": etag}).status_code for path, etag in pairs]

    empty = [course.public.get(path).headers["etag"] for path in BOARDS]
    assert get_statuses(empty) == [304, 304]
    on_time = course.submit_and_grade(student, make_correct_result(10))
    assert get_statuses(empty) == [200, 200]
    staff.set_deadline(student.get_submitted_at(on_time))
    frozen = [course.public.get(path).headers["etag"] for path in BOARDS]
    student.submit()
    assert get_statuses(frozen) == [304, 304]
    course.grade_queued(make_correct_result(1))
    assert get_statuses(frozen) == [304, 304]


def test_a_rank_that_a_student_was_told_is_on_the_board(course, site, student, long_max_age):
    submission_id = course.submit_and_grade(student, make_correct_result(10))
    assert course.get_ranking()[0][2] == 10
    with site.engine.begin() as connection:  # Not a session, so the query cache is not notified.
        connection.execute(update(Run).values(time_ms=3))
    assert student.report(submission_id)["standing"]["time_ms"] == 3
    assert course.get_ranking()[0][2] == 3


def test_another_process_and_the_deadline_show_without_a_write_here(course, site, student, staff):
    course.submit_and_grade(student, make_correct_result(10))
    course.get_leaderboard()
    with site.engine.begin() as connection:
        connection.execute(update(User).filter_by(id=student.user.id).values(alias="Renamed"))
    time.sleep(cache.MAX_AGE_S)
    assert course.get_ranking()[0][1] == "Renamed"
    staff.set_deadline(deadline := get_current_time() + timedelta(seconds=0.3))
    course.get_leaderboard()
    time.sleep(max(0, (deadline - get_current_time()).total_seconds()))
    assert course.get_leaderboard()["frozen"]


def test_long_tables_are_paged_and_the_viewer_is_on_every_page(course, staff, monkeypatch):
    monkeypatch.setattr(pager, "ROWS_PER_PAGE", 2)
    people = [course.add_user() for _ in range(5)]
    submission_ids = [
        course.submit_and_grade(person, make_correct_result(1 + index)) for index, person in enumerate(people)
    ]
    browser = people[2].sign_in().browser
    for page, ranks in {1: "123", 2: "34", 3: "35", 9: "35"}.items():
        text = browser.get(BOARDS[1], params={"page": page}).text
        assert "".join(re.findall(r'class="rank[^>]*>(\d)', text)) == ranks
        assert get_own_submission_ids(browser, page=page) == [str(submission_ids[2])]
        assert 'href="leaderboard?page=2#you"' in text
    staff.sign_in()
    for path in (f"{PAGE}/grades", "/people"):
        texts = [staff.browser.get(path, params={"page": page}).text for page in (1, 2, 3)]
        assert "page=2" in texts[0]
        assert [sum(person.user.email in text for text in texts) for person in people] == [1] * 5


def test_another_device_has_a_board_that_earns_nothing(course, site, student):
    submission_id, device_query = (
        course.submit_and_grade(student, make_correct_result(10)),
        {"device": "Device B"},
    )
    assert course.public.get(BOARDS[0], params=device_query).status_code == 404
    with site.open_session() as db, db.begin():
        get_assignment(db, SPEC).other_devices = ["Device B"]
        run_fields = {"state": RunState.DONE, "priority": 3, "time_ms": 4}
        db.add(Run(submission_id=submission_id, reason=RunReason.OTHER_DEVICE, **run_fields, **device_query))
    board = course.public.get(BOARDS[0], params=device_query).json()
    assert (board["ranked"], board["device"]) == (False, "Device B")
    assert board["entries"] == [{"rank": 1, "name": student.user.alias, "time_ms": 4, "bonus": 0}]
    assert [record["time_ms"] for record in board["record"]] == [4]
    assert course.public.get(f"{BOARDS[0]}.csv", params=device_query).text.endswith(",4.0,0.0\r\n")
    assert "Unranked" in course.public.get(BOARDS[1], params=device_query).text
    assert course.get_grade(student).time_ms == 10
    with site.open_session() as db, db.begin():
        get_assignment(db, SPEC).other_devices = []
    assert course.public.get(BOARDS[0], params=device_query).status_code == 404


@sqlite_only
def test_concurrent_requests_share_one_load_and_its_error(course, site):
    board_cache, is_released = cache.LeaderboardCache(site), threading.Event()

    def fail_when_released(*_):
        is_released.wait()
        raise TimeoutError

    loader = Mock(side_effect=fail_when_released)

    async def request_concurrently():
        tasks = [asyncio.create_task(board_cache.get_or_load(loader, SPEC, None)) for _ in range(60)]
        await asyncio.sleep(0)
        tasks.pop(0).cancel()
        is_released.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert {type(error) for error in asyncio.run(request_concurrently())} == {TimeoutError}
    assert loader.call_count == 1
    assert asyncio.run(request_concurrently()) and loader.call_count > 1  # An error is not cached.

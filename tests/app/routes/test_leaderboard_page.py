"""The board's page: its separator rows, search, downloads and live updates."""

import html
import re
from datetime import timedelta
from unittest.mock import Mock

from playwright.sync_api import expect
from sqlalchemy import event

from app.core.database import get_current_time
from app.models.accounts import User
from app.routes.leaderboard import cache, table
from app.routes.leaderboard import page as page_module
from app.web import pager
from tests.support.browsing import (
    PHONE,
    assert_accessible,
    assert_fits_the_screen,
    collect_browser_errors,
    open_signed_in_page,
)
from tests.support.course import API, PAGE, make_correct_result, sqlite_only

pytestmark = sqlite_only
BOARD = f"{PAGE}/leaderboard"


def add_ranked_students(course, times_ms):
    people = [course.add_user() for _ in times_ms]
    for person, (alias, time_ms) in zip(people, times_ms.items(), strict=True):
        with course.site.open_session() as db, db.begin():
            db.get_one(User, person.user.id).alias = alias
        course.submit_and_grade(person, make_correct_result(time_ms))
    return people


def get_row_texts(browser, **params):
    """Return the text of the first two cells of each table row."""
    body = browser.get(BOARD, params=params).raise_for_status().text.partition("<tbody>")[2]
    cells = (re.findall(r"<td.*?>(.*?)</td>", row, re.S)[:2] for row in body.split("<tr")[1:])
    return [html.unescape(re.sub("<.*?>", "", " ".join(cell_pair))).strip() for cell_pair in cells]


def test_tiers_and_bands_appear_where_the_points_change(course, staff, monkeypatch):
    add_ranked_students(course, {"A": 1, "B": 2, "C": 2, "D": 5, "E": 9})
    bands = [{"through_rank": rank, "points": points} for rank, points in [(2, 5), (3, 4), (4, 1.5)]]
    staff.configure(tiers=[{"under_ms": 5, "points": 90}, {"under_ms": 50, "points": 80}], bonus=bands)
    expected_rows = [
        *("+5 bonus for ranks 1 to 2", "1 A", "2 B", "2 C", "↑ 90 points under"),
        *("+1.5 bonus for rank 4", "4 D", "No bonus from rank 5", "5 E", "↑ 80 points under"),
    ]
    monkeypatch.setattr(pager, "ROWS_PER_PAGE", 3)
    assert (get_row_texts(course.public), get_row_texts(course.public, page=2)) == (
        expected_rows[:4],
        expected_rows[4:],
    )


def test_a_search_covers_all_pages_and_keeps_true_ranks(course, monkeypatch):
    monkeypatch.setattr(pager, "ROWS_PER_PAGE", 2)
    monkeypatch.setattr(table, "MAX_MATCHES", 2)
    *_, last = add_ranked_students(
        course, {"Red Fox": 1, "Émeu's Egg": 2, "Grey Fox": 3, "Red Owl": 4, "Snow Fox": 5}
    )
    for text, expected_rows in {" ÓWL  red": ["4 Red Owl"], "emeu\u2019s": ["2 Émeu's Egg"], "%": []}.items():
        assert get_row_texts(course.public, q=text) == expected_rows
    assert get_row_texts(course.public, q="fox", page=3) == ["1 Red Fox", "3 Grey Fox"]
    assert "3 of 5 match. Here are the fastest 2." in course.public.get(BOARD, params={"q": "fox"}).text
    assert get_row_texts(last.sign_in().browser, q="fox") == ["1 Red Fox", "3 Grey Fox", "5 Snow Fox You"]
    assert get_row_texts(last.browser, q="student5@example.edu") == []
    assert 'value="&#34;&gt;&lt;b&gt;"' in course.public.get(BOARD, params={"q": '"><b>'}).text
    assert course.public.get(BOARD, params={"q": "x" * 101}).status_code == 422


def test_searches_and_unknown_parameters_leave_the_plain_board_cached(course, monkeypatch):
    monkeypatch.setattr(cache, "MAX_AGE_S", 600)
    render_template = Mock(wraps=page_module.render_template)
    monkeypatch.setattr(page_module, "render_template", render_template)
    etags = {course.public.get(BOARD, params={"q": n or "", "from": n}).headers["etag"] for n in range(9)}
    assert (len(etags), render_template.call_count) == (9, 9)
    statements = []
    event.listen(course.site.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    for page_number in range(2, 9):
        course.public.get(BOARD, params={"page": page_number}).raise_for_status()
    course.public.get(BOARD).raise_for_status()
    assert (render_template.call_count, statements) == (9 + 7, [])


def test_the_csv_holds_the_entries_as_text(course):
    add_ranked_students(course, {"=1+1": 1.5, 'A, "B"': 2})
    for _ in "cold", "cached":
        response = course.public.get(f"{API}/leaderboard.csv")
        lines = response.content.decode("utf-8-sig").splitlines()
        assert lines == ["rank,name,time_ms,bonus", "1,'=1+1,1.5,5.0", '2,"A, ""B""",2.0,5.0']
        assert response.headers["content-disposition"].endswith("conv2d-leaderboard.csv")
    assert (
        course.public.get(response.url, headers={"If-None-Match": response.headers["etag"]}).status_code
        == 304
    )


def test_the_page_follows_the_board_until_it_is_final(course, staff, address, browser):
    student, rival, _ = add_ranked_students(course, {"Red Fox": 30, "Grey Fox": 40, "<b>Owl": 500})
    staff.set_deadline(get_current_time() + timedelta(days=2, hours=5, minutes=30))
    page = open_signed_in_page(student, browser, address, viewport=PHONE)
    console_errors = collect_browser_errors(page)
    page.clock.install(time="2001-01-01")  # a visitor's clock that is far off
    page.goto(address + BOARD)
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"^2 d 05:\d\d:\d\d$"))
    assert_fits_the_screen(page)
    assert_accessible(page)

    names, search = page.locator(".entry .name, .own .name"), page.get_by_label("Find an alias")
    search.press_sequentially("FOX")
    expect(names).to_have_text(["Red Fox You", "Grey Fox"])
    course.submit_and_grade(rival, make_correct_result(10))
    expect(names).to_have_text(["Grey Fox", "Red Fox You"])
    expect(page.get_by_role("img", name="The record over time").locator("circle")).to_have_count(2)
    expect(search).to_be_focused()
    expect(search).to_have_value("FOX")

    page.get_by_role("button", name="Pause").click()
    page.evaluate("() => { const real = fetch; polls = 0; fetch = (...all) => (polls++, real(...all)); }")
    page.clock.run_for(7000)
    assert page.evaluate("polls") == 0
    staff.set_deadline(get_current_time())
    staff.post_action("tiers/confirm").raise_for_status()
    staff.post_action("finalise", retime=False).raise_for_status()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#banner")).to_contain_text("Final")
    expect(page.locator("#updates")).to_be_hidden()
    assert console_errors == []
    page.close()

"""Steps that tests in Chromium share."""

from axe_playwright_python.sync_playwright import Axe

PHONE = {"width": 360, "height": 740}


def sign_in(page, link):
    page.goto(link)
    page.get_by_role("button", name="Sign in").click()


def open_signed_in_page(person, browser, base_url, **options):
    """A page in which someone of the `course` fixture is signed in."""
    page = browser.new_page(**options)
    cookies = person.sign_in().browser.cookies.items()
    page.context.add_cookies([{"name": name, "value": value, "url": base_url} for name, value in cookies])
    return page


def collect_browser_errors(*pages):
    """Returns a list that collects script errors, failed loads and CSP violations of `pages`.

    Chromium's hints and warnings vary with its version. A page's own status is for the test to judge.
    """
    errors, documents = [], set()

    def record_error(message):
        is_own_status = message.location["url"] in documents and "status of 4" in message.text
        if message.type == "error" and not is_own_status:
            errors.append(message.text)

    for page in pages:
        page.on("request", lambda request: request.is_navigation_request() and documents.add(request.url))
        page.on("console", record_error)
        page.on("pageerror", lambda error: errors.append(error.message))
    return errors


def upload_sources(page, sources):
    page.get_by_role("link", name="Assignment", exact=True).click()
    files = [{"name": name, "mimeType": "text/plain", "buffer": content} for name, content in sources.items()]
    page.locator("input[type=file]").set_input_files(files)
    page.get_by_role("button", name="Submit").click()


def assert_fits_the_screen(page):
    page.wait_for_load_state()  # a click returns before the next page has its style sheets
    width = page.evaluate("document.documentElement.scrollWidth")
    assert width == page.viewport_size["width"], f"{page.url} is {width} px wide"


def assert_accessible(page):
    """By axe-core's rules, in light and dark. They need JavaScript."""
    page.wait_for_load_state()
    passes = (("dark", Axe(), {"runOnly": "color-contrast"}), ("light", Axe("'loaded already'"), {}))
    for scheme, axe, rules in passes:
        page.emulate_media(color_scheme=scheme)
        results = axe.run(page, options={"resultTypes": ["violations"], **rules})
        assert not results.violations_count, f"{page.url}, {scheme}\n{results.generate_report()}"
    page.emulate_media(color_scheme="null")

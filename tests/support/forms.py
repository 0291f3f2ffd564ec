"""Filling in forms without a browser."""

from bs4 import BeautifulSoup


class Form:
    """The form that has the given button, with the values that a browser would send."""

    def __init__(self, person, path, button_text, html=None):
        page = BeautifulSoup(html or person.browser.get(path).text, "html.parser")
        button = page.find("button", string=button_text)
        form = button.find_parent("form")
        self.browser, self.action, self.fields = person.browser, form.get("action", path), {}
        for field in (*form.select("input[name]:not([type=checkbox], [type=file]), select[name]"), button):
            option = field.select_one("option[selected]") or field.select_one("option")
            value = option.get("value", option.text) if option else field.get("value", "")
            if field.get("name"):
                self.fields.setdefault(field["name"], []).append(value)

    def post(self, files=None, follow_redirects=True, **overrides):
        data = self.fields | overrides
        return self.browser.post(self.action, data=data, files=files, follow_redirects=follow_redirects)

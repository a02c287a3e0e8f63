from docs.make_settings import PAGE, page


def test_the_settings_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "run python docs/make_settings.py"

"""Browser pages that must show text as text, and ask nothing of the network."""

from contextlib import contextmanager

# No capitals or digits, at which the toy game ends a turn.
MARKUP = "</script><script>ran=true</script><img src=x onerror=ran=true><!--<b>&lt;"


@contextmanager
def watched_page(browser, **options):
    with browser.new_page(viewport={"width": 1400, "height": 850}, **options) as page:
        page.set_default_timeout(20_000)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        assert errors == [] and page.evaluate("window.ran") is None
        assert page.locator("main script, main img:not(.picture > img), header img").count() == 0
        assert all(url.startswith(("http://127.0.0.1:", "file:", "data:")) for url in requests)


def tints(page):
    """The background of each token on the screen."""
    return page.locator("pre.action > span").evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)

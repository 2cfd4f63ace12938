"""The report, in a real browser."""

import pytest
import tensorflow as tf

MARKUP = "</script><img src=x onerror=alert(1)><!-- $data ${x} \u2028"
SHOWN = MARKUP.partition(" \u2028")[0]


@pytest.fixture(scope="module")
def report(tmp_path_factory, written):
    def model(x, label):
        for number in range(20):
            with tf.name_scope(f"block{number}"):
                x = tf.nn.relu(x @ x + 1.0)
        return tf.boolean_mask(x, x > 0)  # <b>not bold</b>

    model.__name__ = model.__qualname__ = MARKUP
    step, folder = tf.function(model, autograph=False), tmp_path_factory.mktemp("profile")
    with tf.profiler.experimental.Profile(folder), tf.profiler.experimental.Trace(MARKUP, note=MARKUP):
        for label in ("first", MARKUP, MARKUP):
            step(tf.zeros([16, 16]), label)
    return written(folder).report


@pytest.fixture
def show(browser):
    """Opens a page, which must raise no error, open no dialog and load nothing else."""
    page, surprises = browser.new_page(viewport={"width": 1300, "height": 900}), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, surprises.append)
    page.on("request", lambda request: request.url.endswith("report.html") or surprises.append(request))
    yield lambda report: page.goto(report.as_uri()) and page
    page.close()
    assert surprises == []


def test_names_stay_text(show, report):
    page = show(report)
    page.hover("canvas", position={"x": 600, "y": 55})
    assert page.inner_text("#tip").count(SHOWN) == 2
    assert SHOWN in page.inner_text("#plan")
    assert "`label` was Literal['first'] and is Literal['</script><img" in page.inner_text("#retraces")
    page.click(".box.step")
    assert "<b>not bold</b>" in page.inner_text("#chosen")
    assert page.locator("img, b:not(#figures b)").count() == 0


def test_a_kernel_leads_to_its_box(show, report):
    page = show(report)
    rows = page.locator("#kernels tbody tr")
    assert rows.count() == 12
    page.click("#kernels .table button")
    assert rows.count() == 40
    page.fill("#kernel-filter", "block17")
    assert rows.count() == 2  # one for each trace
    assert "%" in rows.first.inner_text()
    rows.first.click()
    assert page.locator(".box.chosen text").all_text_contents()[2:5] == ["MatMul", "AddV2", "Relu"]
    assert page.locator(".edge.chosen").count() == 2
    assert "block17" in page.inner_text("#chosen")
    page.select_option("#kernel-grouping", "scope")
    assert rows.count() == 1 and "2 kernels" in rows.inner_text()


def test_the_timeline_zooms_and_follows_the_colour_scheme(show, report):
    page = show(report)

    def drawing():
        return page.evaluate("() => document.querySelector('canvas').toDataURL()")

    whole = drawing()
    page.click("#zoom-call")
    assert drawing() != whole
    page.click("#zoom-all")
    assert drawing() == whole
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("() => getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 26)"


def test_an_empty_profile_says_so(show, tmp_path, written):
    with tf.profiler.experimental.Profile(tmp_path):
        pass
    text = show(written(tmp_path).report).inner_text("main")
    assert "No compiled function ran" in text and "NaN" not in text

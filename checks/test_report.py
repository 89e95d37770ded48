"""`lanista report` in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import lanista
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")

RUN = "<img src=x onerror=alert(1)> & 'ré'"
BEHAVIOR = '<b>"Walker"'
TAG = "</figcaption><script>document.title = 1</script>"


def write_foreign_run(folder):
    """As the Python trainer does it, through TensorBoard's own writer."""
    for behavior in ["Pendulum", BEHAVIOR]:
        writer = EventFileWriter(str(folder / behavior))
        for step in range(1, 11):
            values = {"Environment/Cumulative Reward": -1500 + 100 * step, TAG: step % 3}
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
            writer.add_event(Event(step=5000 * step, summary=summary))
        writer.close()


def test_the_page_draws_both_runs_at_any_width_fetches_nothing_and_keeps_names_as_text(tmp_path):
    lanista("demo", cwd=tmp_path)
    write_foreign_run(tmp_path / RUN)
    lanista("report", "results/demo", RUN, cwd=tmp_path)
    address = (tmp_path / "report.html").as_uri()
    requests = []
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert (requests, complaints) == ([address], [])

        assert page.locator("script, img, b").count() == 0
        assert page.title() == f"demo, {RUN} - Lanista"
        assert page.locator("h2").all_text_contents() == [BEHAVIOR, "Pendulum", "Settings"]
        assert page.locator("figcaption").all_text_contents().count(TAG) == 2
        assert page.locator("tr", has_text=RUN).first.locator("td").all_inner_texts() == ["50000", "-500", "-500"]

        chart = page.locator("figure", has_text="Cumulative Reward").last.locator("svg")
        assert chart.locator("polyline title").all_text_contents() == ["demo", RUN]
        for width in [360, 1400]:
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            frame = chart.bounding_box()
            for line in (line.bounding_box() for line in chart.locator("polyline").all()):
                for start, size in [("x", "width"), ("y", "height")]:
                    assert frame[start] <= line[start] <= line[start] + line[size] <= frame[start] + frame[size]
                    assert line[size] > 20


def test_the_table_shows_own_rewards_beside_group_rewards(tmp_path):
    writer = EventFileWriter(str(tmp_path / "team" / "Striker"))
    for step, own in [(1000, 12), (2000, 10)]:
        values = {"Environment/Cumulative Reward": own, "Environment/Group Cumulative Reward": -1}
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        writer.add_event(Event(step=step, summary=summary))
    writer.close()
    lanista("report", "team", cwd=tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        heading, row = page.locator("table").first.locator("tr").all()
        columns = heading.locator("th").all_text_contents()[1:]
        scores = dict(zip((name.strip() for name in columns), map(float, row.locator("td").all_inner_texts())))
    assert scores == {
        "Steps": 2000,
        "Last own reward": 10,
        "Best own reward": 12,
        "Last group reward": -1,
        "Best group reward": -1,
    }

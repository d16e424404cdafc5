"""The console in Chromium. `DUPLEXD_SCREENSHOT` names a file for the README's picture."""

import json
import os
import shutil

import pytest
from conftest import SAMPLE
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={SAMPLE}",
    "--disable-background-networking",
    "--disable-component-update",
]
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        page, errors = browser.new_page(viewport={"width": 1180, "height": 660}), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
        assert not errors


def test_the_microphone_is_heard(serve, page):
    page.goto(f"http://{serve().http}")
    page.get_by_role("button", name="Talk").click()
    expect(page.get_by_label("Beside it")).to_be_hidden()
    expect(page.get_by_role("row").filter(has_text="turn_ended").first).to_contain_text("reserve a table")
    page.get_by_label("Agent is speaking").check()
    expect(page.get_by_role("cell", name="barge_in").first).to_be_visible()
    if path := os.environ.get("DUPLEXD_SCREENSHOT"):
        page.wait_for_timeout(2500)
        page.screenshot(path=path)


def test_with_two_engines_both_are_shown(serve, page):
    page.goto(f"http://{serve('--asr', 'none', '--shadow', 'dual-head').http}")
    expect(page.get_by_label("Beside it")).to_have_value("dual-head")
    expect(page.get_by_role("img")).to_have_count(2)
    page.get_by_label("Recording").set_input_files(SAMPLE)
    for engine in ("interleaved", "dual-head"):
        expect(page.get_by_role("row").filter(has_text="turn_ended").filter(has_text=engine).first).to_be_visible()


def test_a_recording_is_played_once_the_token_is_right(serve, page):
    page.goto(f"http://{serve('--asr', 'none', '--token', 'a&b').http}")
    page.get_by_label("Recording").set_input_files(SAMPLE)
    expect(page.get_by_role("status")).to_contain_text("Is the token right?")
    page.get_by_label("Token").fill("a&b")
    page.get_by_label("Recording").set_input_files(SAMPLE)
    expect(page.get_by_role("cell", name="turn_ended")).to_have_count(1)


def test_a_transcript_stays_text(serve, page):
    markup = "<script>document.title = 'run'</script><img src=x>"

    def add_text(socket):
        sidecar = socket.connect_to_server()
        socket.on_message(
            lambda message: sidecar.send(json.dumps(json.loads(message) | {"text": markup, "final": True}))
        )

    page.route_web_socket("**/turn*", add_text)
    page.goto(f"http://{serve('--asr', 'client').http}")
    page.get_by_label("Recording").set_input_files(SAMPLE)
    expect(page.get_by_role("row").filter(has_text="turn_ended").first).to_contain_text(markup)
    assert page.title() == "duplexd" and page.locator("td *").count() == 0


def test_a_page_from_another_origin_cannot_connect(serve, page):
    ours, other = serve("--asr", "none"), serve("--asr", "none")
    connect = """url => new Promise(done =>
        Object.assign(new WebSocket(url), {onopen: () => done(true), onerror: () => done(false)}))"""
    for server in (ours, other):
        page.goto(f"http://{server.http}/healthz")
        assert page.evaluate(connect, f"ws://{ours.http}/turn") == (server is ours)

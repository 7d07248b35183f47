"""The dashboard in a real browser. It is one file, so that one browser and one node serve it all."""

import base64
import io
import re
import shutil
import wave
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import wait_until_whole
from tests.fixtures.groups import ended, submit_group
from tests.fixtures.nginx import nginx
from tests.fixtures.node import write_puppet
from tests.fixtures.support import ROOT, until

HOSTILE = "<img src=x onerror=localStorage.owned=1><script>localStorage.owned=1</script>'&amp;"
SCRIPT = "<script>localStorage.owned=1</script>"
DRAWING = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>'.encode()
ONE_PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=")


def go(page, place):
    page.evaluate("place => { location.hash = place }", f"#/{place}")


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def confirm(page, verb):
    button(page.get_by_role("dialog"), verb).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def state(page):
    return page.locator(".heading .badge")


def one_second_of_silence():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    return file.getvalue()


def test_empty_pages_say_what_to_do(page):
    go(page, "jobs?model=nothing")
    expect(page.get_by_role("heading", name="No job matches")).to_be_visible()
    go(page, "jobs/nothing")
    expect(page.get_by_role("heading", name="There is no such job")).to_be_visible()
    go(page, "constructor")
    expect(page.get_by_role("heading", name="There is no such page")).to_be_visible()
    page.keyboard.press("/")
    expect(page.get_by_placeholder("Model", exact=True)).to_be_focused()
    page.get_by_placeholder("Model", exact=True).blur()


def test_a_file_is_submitted_by_keyboard_and_a_refusal_loses_nothing(page, node):
    go(page, "jobs")
    expect(button(page, "Submit job")).to_be_visible()
    page.keyboard.press("n")
    page.keyboard.type("pupet:1")
    file = {
        "name": "a.json",
        "mimeType": "text/plain",
        "buffer": b'{"seed":12345678901234567890,"c":"\\u010d"}',
    }
    page.get_by_label("Files").set_input_files(file)
    page.get_by_label("Parameters").fill('{"do": "echo", "seed": 98765432109876543210}')
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("pupet")
    page.get_by_role("dialog").get_by_label("Model").fill("puppet:1")
    page.keyboard.press("Enter")

    expect(state(page)).to_have_text("done")
    expect(card(page, "Outputs").locator("pre")).to_have_text('{ "seed": 12345678901234567890, "c": "č" }')
    expect(card(page, "Parameters")).to_contain_text("98765432109876543210")
    expect(card(page, "History").locator(".badge")).to_have_text(["queued", "running", "done"])
    job = page.url.rpartition("/")[2]
    assert node.get(f"/v1/jobs/{job}/inputs/input").content == file["buffer"]

    page.keyboard.type("gj")
    expect(page.get_by_role("row", name=job)).to_contain_text("1 output, 42 B")
    page.keyboard.press("j")
    node.run(id="newer")
    expect(page.get_by_role("link", name="newer")).to_be_visible()
    page.keyboard.press("Enter")  # The focus has stayed with its job while the list moved.
    expect(page.get_by_role("heading", name=job)).to_be_visible()


def test_a_running_job_is_followed_and_its_streams_close_when_nobody_looks(page, node):
    streams = set()
    page.on("request", lambda call: re.search("/events|follow=1", call.url) and streams.add(call))
    for ending in ("requestfinished", "requestfailed"):
        page.on(ending, lambda call: streams.discard(call))

    def until_streams_are(count):
        until(lambda: page.title() and len(streams) == count)  # Events arrive only during a call.

    def set_hidden(hidden):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    job = node.submit(do="narrate", params={"steps": ["one", "gate-a", "two", "gate-b"]})
    go(page, f"jobs/{job}")
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "25")
    expect(card(page, "Live output")).to_contain_text("one")
    until_streams_are(2)
    set_hidden(True)
    until_streams_are(0)
    node.tell("gate-a")
    set_hidden(False)
    expect(card(page, "Live output").locator("pre")).to_have_text(['{"word": "two"}', '{"word": "one"}'])
    expect(page.get_by_label("Log text")).to_have_text("one two")
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "75")

    go(page, "jobs?state=running")
    until_streams_are(0)
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"{job}.*75%")])
    page.get_by_text("75%").click()
    node.tell("gate-b")
    expect(card(page, "Outputs")).to_contain_text("the end")


def test_a_queued_job_shows_its_place_and_afterwards_what_it_waited_for(page, node):
    for version in "21":
        node.run(version)
    node.hold(gate="estimated")
    try:
        last = [node.submit("2") for _ in range(3)][-1]
        with page.expect_request(re.compile(r"/v1/jobs\?state=queued.*files=0")):
            go(page, "jobs?state=queued")
        expect(page.locator("tbody tr", has_text=last)).to_contain_text(re.compile(r"\d ahead · in about \d"))
        go(page, f"jobs/{last}")
        expect(page.locator(".notice")).to_contain_text(
            re.compile(r"jobs ahead\. It should start in about \d")
        )
    finally:
        node.tell("estimated")
    expect(state(page)).to_have_text("done")
    expect(card(page, "Details").locator("dt", has_text="· ").first).to_be_visible()


def test_a_drained_flock_explains_its_queue_and_jobs_are_cancelled_retried_and_deleted(page, node):
    go(page, "sheep")
    button(page, "Drain").click()
    confirm(page, "Drain")
    expect(card(page, "cpu-0")).to_contain_text("drained")
    job = node.submit()
    go(page, "overview")
    expect(card(page, "Queues and latency")).to_contain_text("is drained: cpu-0")
    card(page, "Queues and latency").locator("a.waiting").click()
    page.get_by_role("link", name=job).click()
    expect(page.locator(".notice")).to_contain_text("is drained: cpu-0")

    button(page, "Cancel").click()
    confirm(page, "Cancel job")
    expect(state(page)).to_have_text("cancelled")
    button(page, "Retry").click()
    expect(state(page)).to_have_text("queued")
    go(page, "sheep")
    button(page, "Resume").click()
    assert node.wait(job)["state"] == "done"
    button(page, "Log").click()
    expect(page.get_by_role("dialog")).to_contain_text("loading puppet:1")

    go(page, f"jobs/{job}")
    button(page, "Delete").click()
    confirm(page, "Delete job")
    assert node.get(f"/v1/jobs/{job}").status_code == 404


def test_a_big_group_is_one_row_above_the_jobs_and_is_cancelled_retried_and_deleted(page, node):
    node.run(id="single")
    node.post("/v1/sheep/cpu-0/drain")
    submit_group(node, [{}] * 120, id="big")
    go(page, "jobs")
    expect(card(page, "Running groups").get_by_role("row", name="big")).to_contain_text("0 of 120")
    expect(card(page, "Jobs").get_by_role("row").nth(1)).to_contain_text("single")
    go(page, "jobs?state=queued")
    page.get_by_role("link", name="Show their items").click()
    expect(card(page, "Jobs").get_by_role("row")).to_have_count(51)

    page.keyboard.type("gg")
    card(page, "Groups").get_by_role("link", name="big").click()
    expect(card(page, "Progress")).to_contain_text(re.compile("It waits.*drained"))
    button(page, "Cancel").click()
    confirm(page, "Cancel group")
    expect(state(page)).to_have_text("cancelled")
    node.post("/v1/sheep/cpu-0/resume")
    button(page, "Retry 120 items").click()
    expect(state(page)).to_have_text("done")
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "100")
    with page.expect_download() as download:
        page.get_by_label("Download the results").click()
    assert download.value.path().read_text().count('"state": "done"') == 120
    button(page, "Delete").click()
    confirm(page, "Delete group")
    expect(page.get_by_role("heading", name="No groups yet")).to_be_visible()
    go(page, "groups/big")
    expect(page.get_by_role("heading", name="There is no such group")).to_be_visible()


def test_a_groups_failures_are_shown_by_cause_as_text_and_fit_a_phone(page, node):
    items = [{}, {"name": HOSTILE, "params": {"do": "fail"}}, *[{"params": {"do": "reject"}}] * 7]
    ended(node, submit_group(node, items, id="mixed"))
    page.set_viewport_size({"width": 360, "height": 700})
    for place, shown in (("groups", "9 of 9"), ("jobs?group=mixed", HOSTILE), ("groups/mixed", HOSTILE)):
        go(page, place)
        expect(page.get_by_role("main")).to_contain_text(shown)
        assert page.evaluate("[document.documentElement.scrollWidth, localStorage.owned]") == [360, None]
    page.set_viewport_size({"width": 1100, "height": 700})
    causes = [re.compile("7 items.*not a picture.*and 2 more"), re.compile("1 item.*no good")]
    expect(card(page, "Failures").get_by_role("listitem")).to_have_text(causes)
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.get_by_label("Traceback")).to_be_visible()
    expect(button(page, "Delete")).to_have_count(0)
    card(page, "Details").get_by_role("link", name="mixed").click()
    card(page, "Progress").get_by_role("link", name="8 failed").click()
    expect(card(page, "Jobs").get_by_role("row")).to_have_count(9)


def test_versions_are_deployed_and_rolled_back_and_the_timeline_tells_them_apart(page, node):
    write_puppet(node.models / "undeployed/1", "1")
    assert node.post("/v1/predict", model="undeployed").status_code == 200
    assert node.deploy("1").status_code == 200
    node.tell("load-3", "raise")
    go(page, "models")
    expect(card(page, "undeployed")).to_contain_text("@default")
    expect(button(card(page, "undeployed"), "Roll back")).to_have_count(0)
    button(card(page, "puppet"), "Deploy").click()
    button(page.get_by_role("dialog"), "Deploy").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("the weights are missing")
    page.get_by_role("combobox", name="Version").select_option("2")
    page.get_by_label("Share of jobs").fill("10")
    confirm(page, "Deploy")
    expect(card(page, "puppet")).to_contain_text("2 · 10%")
    assert node.aliases() == {"default": {"1": 90, "2": 10}}
    button(page, "Roll back").click()
    confirm(page, "Roll back")
    expect(card(page, "Deployments").locator(".badge")).to_have_text(["rolled back", "failed", "live"])
    assert node.aliases() == {"default": {"1": 100}}

    for version in "12":
        node.run(version, params={"seconds": 0.6})
    go(page, "overview?window=60")
    bands = [page.locator(".turn", has_text=f"puppet:{version}").last.locator(".band") for version in "12"]
    assert len({band.evaluate("band => getComputedStyle(band).fill") for band in bands}) == 2
    page.get_by_role("img", name="cpu-0 was working").press("End")
    expect(page.locator(".tooltip")).to_contain_text("puppet:2")
    expect(card(page, "Queues and latency")).to_contain_text("p95")


def test_hostile_text_stays_text_and_fits_a_phone(page, node):
    def check_page():
        assert page.locator("main img[src=x], main script").count() == 0
        assert page.evaluate("[localStorage.owned, document.documentElement.scrollWidth]") == [None, 360]

    page.set_viewport_size({"width": 360, "height": 700})
    longest = "constructor..__proto__".ljust(128, "W")
    node.run(id=longest, do=HOSTILE, params={HOSTILE: HOSTILE})
    go(page, f"jobs/{longest}")
    expect(page.locator(".notice .message")).to_contain_text(HOSTILE)
    expect(page.get_by_label("Traceback")).to_contain_text(HOSTILE)
    expect(card(page, "Parameters")).to_contain_text(f'"{HOSTILE}": "{HOSTILE}"')
    check_page()

    name = "<img src=x onerror=localStorage.owned=1>/%2e%2e/a?b#c" + "W" * 200
    steps = [HOSTILE, "\x1b[31mred\x1b[0m", "10%\r100%", "\u202eW" + "W" * 500, "gate-c"]
    job = node.submit(do="narrate", params={"steps": steps}, files={name: HOSTILE})
    go(page, f"jobs/{job}")
    expect(card(page, "Live output")).to_contain_text(HOSTILE)
    expect(page.get_by_label("Log text")).to_have_text(f"{HOSTILE} red 100% \ufffd{'W' * 501}")
    expect(card(page, "Inputs").locator("bdi")).to_have_text(name)
    expect(card(page, "Inputs").locator("pre")).to_have_text(HOSTILE)
    check_page()
    node.tell("gate-c")

    for place, text in {
        "jobs?state=failed": "constructor",
        f"jobs?model={quote(HOSTILE)}": "That filter cannot be used",
        "jobs/..%2F..%2Fv1%2Fsheep<img>": "There is no such job",
        "overview": "Timeline",
        "models": "Deployments",
        "sheep": "Cold starts",
        "chat": "No messages yet",
    }.items():
        go(page, place)
        expect(page.get_by_role("main")).to_contain_text(text)
        check_page()
    page.set_viewport_size({"width": 1100, "height": 700})


def test_outputs_are_previewed_by_their_bytes_and_cannot_run_script(page, node):
    files = {"a": ONE_PIXEL, "b.svg": DRAWING, "c": one_second_of_silence(), "d.html": SCRIPT, "e": b"\0\xff"}
    job = node.run(do="copy", files={**files, "f": "é" * 50_000})["id"]
    go(page, f"jobs/{job}")
    outputs = card(page, "Outputs")
    for name in ("c", "d.html", "e", "f"):
        outputs.get_by_text(name, exact=True).click()
    expect(outputs.get_by_alt_text("a", exact=True)).to_have_js_property("naturalWidth", 1)
    expect(outputs.get_by_alt_text("b.svg")).to_have_js_property("naturalWidth", 9)
    expect(outputs.locator("audio")).to_have_js_property("duration", 1)
    for text in (SCRIPT, "There is no preview", "These are the first 64 KiB"):
        expect(outputs).to_contain_text(text)
    with page.expect_download() as download:
        outputs.get_by_label("Download d.html").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("d.html", SCRIPT)

    other = page.context.new_page()
    as_previewed = outputs.get_by_alt_text("b.svg").get_attribute("src")
    for address in (f"/v1/jobs/{job}/outputs/d.html", f"/v1/jobs/{job}/outputs/b.svg", as_previewed):
        other.goto(address)
        assert other.evaluate("[origin, document.querySelectorAll('script').length]") == ["null", 1]
    other.close()
    assert page.evaluate("localStorage.owned") is None


def say(page, node, message, model="parrot:1"):
    shutil.copytree(ROOT / "tests/models/parrot", node.models / "parrot/1", dirs_exist_ok=True)
    page.get_by_role("combobox", name="Model").fill(model)
    page.get_by_label("Message").fill(message)
    page.keyboard.press("Enter")
    return page.locator(".exchange").last


def job_of(exchange):
    return exchange.get_by_role("link").get_attribute("title")


def test_a_chat_is_shown_as_it_streams_and_is_remembered_until_it_starts_anew(page, node):
    go(page, "chat")
    exchange = say(page, node, f"{HOSTILE} gate:chat and more")
    expect(exchange.locator(".answer")).to_have_text(HOSTILE)
    expect(button(page, "Stop")).to_be_visible()
    (node.data / "cache/parrot/chat").touch()
    expect(button(page, "Send")).to_be_visible()
    expect(exchange.locator(".answer")).to_have_text(f"{HOSTILE} and more")
    expect(exchange).to_contain_text(re.compile("parrot:1.*First word after"))
    assert page.evaluate("localStorage.owned") is None

    exchange.get_by_role("link").click()
    expect(state(page)).to_have_text("done")
    page.go_back()
    expect(say(page, node, "again").locator(".answer")).to_have_text("again")
    sent = node.get(f"/v1/jobs/{job_of(exchange)}/inputs/input").json()["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "user"]
    button(page, "New chat").click()
    expect(page.get_by_role("heading", name="No messages yet")).to_be_visible()


def test_a_chat_that_is_stopped_cancels_its_job_and_one_that_fails_says_why(page, node):
    go(page, "chat")
    expect((exchange := say(page, node, "half gate:never")).locator(".answer")).to_have_text("half")
    button(page, "Stop").click()
    expect(exchange).to_contain_text("Stopped")
    assert node.wait(job_of(exchange))["state"] == "cancelled"

    expect(say(page, node, "so far fail").locator(".notice")).to_contain_text("that is no good")
    expect(say(page, node, "not lost", "nobody").locator(".notice")).to_contain_text("nobody")
    expect(page.get_by_label("Message")).to_have_value("not lost")
    button(page, "New chat").click()


def test_owners_priorities_usage_and_a_canary_are_shown(page, node, reconfigure):
    reconfigure(
        auth={"tokens": [{"name": name, "token": name[0], "role": "admin"} for name in (HOSTILE, "bob")]}
    )
    for token, priority in (("b", 0), (HOSTILE[0], 7)):
        node.headers = {"Authorization": f"Bearer {token}"}
        job = node.run(priority=priority, params={"seconds": 0.01})
    assert node.deploy("1", alias="trial").ok and node.deploy("2", alias="trial", weight=50).ok
    node.run("@trial")
    page.evaluate("sessionStorage['shepherd-token'] = 'b'")
    try:
        go(page, "jobs")
        page.reload()
        wait_until_whole(page)
        page.get_by_role("searchbox", name="Priority").fill("7")
        page.keyboard.press("Enter")
        rows = card(page, "Jobs").locator("tbody tr")
        expect(rows).to_have_count(1)
        rows.get_by_role("link", name=HOSTILE).click()
        expect(page.get_by_role("searchbox", name="Owner")).to_have_value(HOSTILE)
        expect(rows).to_contain_text([job["id"]])

        go(page, "usage")
        expect(card(page, "By owner and model")).to_contain_text(HOSTILE)
        page.get_by_role("img", name="Sheep time for each day, by owner").press("End")
        expect(page.locator(".tooltip")).to_contain_text("bob")
        go(page, "models")
        expect(page.locator(".versus").last).to_contain_text(re.compile("StableCanaryLatest jobs(10|01)"))
    finally:
        node.roll_back(alias="trial")
        node.configure(auth="none").post("/v1/reload")
        page.evaluate("sessionStorage.removeItem('shepherd-token')")
        page.reload()
        wait_until_whole(page)


def test_it_works_under_a_proxys_prefix_and_explains_the_proxys_limit(browser, node, tmp_path):
    with nginx(tmp_path, node, client_max_body_size="1m") as url, browser.new_context() as context:
        (page := context.new_page()).goto(url)
        wait_until_whole(page)
        go(page, "chat")
        expect(say(page, node, "through gate:prefix").locator(".answer")).to_have_text("through")
        button(page, "Stop").click()
        button(page, "Submit job").click()
        page.keyboard.type("puppet:1")
        for size in (2**21, 1):
            page.get_by_label("Files").set_input_files(
                {"name": "a", "mimeType": "x/y", "buffer": bytes(size)}
            )
            button(page.get_by_role("dialog"), "Submit").click()
            if size > 1:
                expect(page.get_by_role("dialog")).to_contain_text("client_max_body_size")
        expect(state(page)).to_have_text("done")
        assert page.url.startswith(f"{url}/#/jobs/")


def test_a_page_of_another_origin_can_neither_submit_nor_frame(browser, node, tmp_path):
    target = f"{node.url}/v1/jobs?model=puppet:1&id=forged"
    (tmp_path / "index.html").write_text(
        f'<form method=post action="{target}"></form><iframe src="{node.url}">'
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        other = browser.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
    assert other.frames[1].url.startswith("chrome-error:")
    for attempt in (
        "url => fetch(url, { method: 'POST', mode: 'no-cors', body: 'x' }).then(() => null, () => null)",
        "() => document.forms[0].submit()",
    ):
        with other.expect_response(target) as reply:
            other.evaluate(attempt, target)
        assert reply.value.status == 403
    other.wait_for_url(target)  # Closing a page in the middle of a navigation can hang.
    other.context.close()
    assert node.get("/v1/jobs/forged").status_code == 404


def test_the_files_are_guarded_and_cached_and_nothing_else_is_served(node):
    reply = node.get("/dashboard/main.js")
    assert "script-src 'self';" in node.get("/").headers["Content-Security-Policy"]
    assert (
        node.request(
            "GET", "/dashboard/main.js", headers={"If-None-Match": reply.headers["ETag"]}
        ).status_code
        == 304
    )
    assert node.get("/dashboard/..%2Fdashboard_routes.py").json()["code"] == "unknown_route"


@pytest.mark.parametrize("name", ["main.js", "plot.js", "layout.css"])
def test_a_file_that_is_dropped_on_its_way_is_fetched_again(browser, node, name):
    with browser.new_context() as context:
        context.route(f"**/dashboard/{name}", lambda route: route.abort(), times=1)
        page = context.new_page()
        page.goto(f"{node.url}/#/jobs/nothing")
        wait_until_whole(page)
        expect(page.get_by_role("heading", name="There is no such job")).to_be_visible()
        expect(page.locator("#outage")).to_have_css("position", "sticky")
        expect(page.locator("#incomplete")).to_be_hidden()


def test_a_call_that_is_dropped_on_its_way_is_made_again(browser, node):
    job = node.run(do="copy", files={"note": "carded wool"})["id"]
    with browser.new_context() as context:
        context.route("**/outputs/note", lambda route: route.abort(), times=2)
        page = context.new_page()
        page.goto(f"{node.url}/#/jobs/{job}")
        wait_until_whole(page)
        expect(card(page, "Outputs")).to_contain_text("carded wool")


def test_a_file_that_never_arrives_is_reported_after_five_reloads(browser, node):
    with browser.new_context() as context:
        context.route("**/dashboard/plot.js", lambda route: route.abort())
        page, visits = context.new_page(), []
        page.on("request", lambda request: visits.append(request.is_navigation_request()))
        page.goto(node.url)
        expect(page.get_by_text("files did not arrive")).to_be_visible()
        assert sum(visits) == 6


def test_the_theme_follows_the_system_until_it_is_chosen_and_an_outage_is_shown(page):
    def is_dark():
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)) < 128")

    go(page, "jobs")
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    button(page, "Switch between light and dark").click()
    page.reload()
    wait_until_whole(page)
    assert not is_dark()

    page.context.set_offline(True)
    expect(page.locator("#outage")).to_contain_text("The node does not answer")
    page.context.set_offline(False)
    expect(page.locator("#outage")).to_be_empty()


def test_a_token_is_asked_for_and_its_role_decides_what_is_offered(page, node, reconfigure):
    def sign_in(role):
        page.get_by_label("Token").fill(f"{role}-0123456789abcdef")
        page.keyboard.press("Enter")

    tokens = [
        {"name": role, "token": f"{role}-0123456789abcdef", "role": role}
        for role in ("submit", "read", "admin")
    ]
    go(page, "jobs")
    reconfigure(auth={"tokens": tokens})
    node.headers = {"Authorization": "Bearer admin-0123456789abcdef"}
    node.run(id="not-mine", do="fail")
    sign_in("nobody")
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("The token is not one of")

    sign_in("submit")
    expect(page.get_by_role("heading", name="No jobs yet")).to_be_visible()
    expect(page.get_by_label("Sections").get_by_role("link")).to_have_text(
        ["Jobs", "Groups", "Usage", "Chat"]
    )
    button(page, "Submit a job").click()
    page.keyboard.type("puppet:1")
    files = [{"name": name, "mimeType": "image/gif", "buffer": ONE_PIXEL} for name in ("á.gif", "b.gif")]
    page.get_by_label("Files").set_input_files(files)
    confirm(page, "Submit")
    expect(page.get_by_alt_text("á.gif")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as download:
        page.get_by_label("Download b.gif").click()
    assert download.value.path().read_bytes() == ONE_PIXEL

    button(page, "Sign out").click()
    assert "0123456789abcdef" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    sign_in("read")
    for place, text in {"jobs/not-mine": "no good", "models": "Deployments", "sheep": "Cold starts"}.items():
        go(page, place)
        expect(page.get_by_role("main")).to_contain_text(text)
        assert (
            page.get_by_role("button", name=re.compile("Submit|Retry|Delete|Deploy|Roll|Drain")).count() == 0
        )

"""Reads /status.json, and the page at / as Chromium shows it."""

import json
import os
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import html5lib
import pytest

from harness import PATIENCE, SANITIZER, wait_until

MARKUP = "</script><img/src=x/onerror=alert(1)>&amp;\"'<b>é"
POLL_MS = 2000

needs_browser = pytest.mark.skipif(bool(SANITIZER), reason="no sanitizer looks at the page")


def fetch(proxy, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{proxy.config['admin']}{path}", timeout=PATIENCE) as response:
        return response.headers, response.read()


def status_of(proxy):
    """The status, once it has the shares."""

    def complete():
        status = json.loads(fetch(proxy, "/status.json")[1])
        return all(entry["ring"] for entry in status["pools"].values()) and status

    return wait_until(complete, "the shares")


def chromium(directory, url, *options):
    command = [
        "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={directory / 'chromium'}", "--enable-logging=stderr",
        *(["--no-sandbox"] if os.geteuid() == 0 else []), *options, url,
    ]  # fmt: skip
    return subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE, check=True)


def browse(rig, address, polls=1):
    """The page after so many polls. The browser's clock is virtual, so they take no time."""
    budget = f"--virtual-time-budget={POLL_MS * polls - POLL_MS // 2}"
    result = chromium(rig.directory, f"http://{address}/", budget, "--dump-dom")
    assert [line for line in result.stderr.splitlines() if ":CONSOLE" in line] == []
    return html5lib.parse(result.stdout, namespaceHTMLElements=False)


def replay(rig, proxy, statuses):
    """Shows the proxy's own page one status a poll. For None, it hangs up."""
    headers, page = fetch(proxy, "/")
    waiting = iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = next(waiting, None) if self.path == "/status.json" else None
            if status or self.path == "/":
                self.send_response(200)
                for name in "Content-Type", "Content-Security-Policy":
                    self.send_header(name, headers[name])
                self.end_headers()
                self.wfile.write(json.dumps(status).encode() if status else page)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            return browse(rig, f"127.0.0.1:{server.server_port}", len(statuses))
        finally:
            server.shutdown()


def text_of(element):
    return "".join(element.itertext())


def rows_of(page):
    return {
        row.find("th/bdi").text: {cell.get("data-title"): text_of(cell) for cell in row.iter("td")}
        for row in page.findall(".//tbody/tr")
    }


def part_of(page, name):
    return next(element for element in page.iter() if element.get("id") == name)


def figures_of(page, part="figures"):
    pairs = part_of(page, part).findall(".//dl/div")
    return {text_of(title): text_of(figure) for title, figure in pairs}


def alarms_of(page):
    """Each problem at the top, with what it links to."""
    links = part_of(page, "alarms").iter("a")
    return {text_of(link): part_of(page, link.get("href")[1:]) for link in links}

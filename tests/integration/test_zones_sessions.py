"""PHP's and Django's own session handlers, while every server of two zones restarts in turn."""

import pytest
from harness import PATIENCE, in_background
from harness.driver import Driver
from harness.zones import settle, start

pytestmark = pytest.mark.needs("delete_by_cas", "dump")


class Site:
    """A session holds the number of its user's visits."""

    def __init__(self, driver):
        self.driver = driver
        self.visits = {}
        self.logged_out = []
        # Nothing writes to an idle user's session, so only the refill can keep it.
        self.idle = [self.log_in() for _ in range(40)]
        self.active = [self.log_in() for _ in range(10)]

    def log_in(self):
        user = f"user{len(self.visits) + len(self.logged_out)}"
        assert self.driver("set", user, 1) == "true"
        self.visits[user] = 1
        return user

    def browse(self):
        """Each active user makes a visit. Then the oldest logs out, and a new one logs in."""
        for user in self.active:
            self.visits[user] += 1
            assert self.driver("incr", user, 1) == str(self.visits[user]), f"{user} lost a session"
        user = self.active.pop(0)
        assert self.driver("delete", user) == "true"
        del self.visits[user]
        self.logged_out.append(user)
        self.active.append(self.log_in())

    def check(self):
        found = {user: self.driver("get", user) for user in [*self.visits, *self.logged_out]}
        assert [user for user in self.logged_out if found[user]] == [], "logouts were undone"
        assert {user: int(found[user] or 0) for user in self.visits} == self.visits


@pytest.mark.long
def test_no_user_is_logged_out_or_back_in_while_every_server_restarts(rig):
    zones = {"a": rig.servers(2), "b": rig.servers(2)}
    proxy = start(rig, zones, zone="a")
    with (
        Driver("driver.php", "php-session", proxy.address) as php,
        Driver("driver.php", "php-session", proxy.address) as slow_request,
        Driver("driver.py", "django-session", proxy.address) as django,
    ):
        sites = [Site(php), Site(django)]
        assert slow_request("set", "locked", "mine") == slow_request("open", "locked") == "true"

        for server in zones["a"] + zones["b"]:
            server.kill()
            for site in sites:
                site.browse()
            server.start()
            waiting = in_background(settle, proxy)
            while not waiting.done():
                for site in sites:
                    site.browse()
            waiting.result(PATIENCE)

        rival = in_background(php, "set", "locked", "theirs")
        sites[1].check()
        assert "Unable to clear session lock" in rival.result(PATIENCE)
        assert slow_request("close") == "true"
        assert php("get", "locked") == "mine"
        sites[0].check()

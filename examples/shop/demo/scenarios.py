"""Uses the shop over HTTP, as its customers and its owner would, and checks what follows."""

import re

import click
import psutil

from demo.browser import Browser, Page
from demo.environment import DemoEnvironment, DemoError

IMPORT_ROWS = 30_000


def run_scenarios(environment: DemoEnvironment) -> None:
    scenarios = Scenarios(environment)
    scenarios.check_out()
    scenarios.kill_worker_during_workflow()
    scenarios.announce_product()
    scenarios.transfer_credit()
    scenarios.kill_worker_during_import()


class Scenarios:
    """Each public method is one scenario."""

    def __init__(self, environment: DemoEnvironment) -> None:
        self._environment = environment
        self._browser = Browser(environment.url)
        self._browser.post("/admin/login", password=environment.password)

    def check_out(self) -> None:
        _print_title("Three customers check out. One bank times out twice, and one declines.")
        ada = self._place_order("Ada", "good")
        bjorn = self._place_order("Björn", "flaky")
        chidi = self._place_order("Chidi", "declined")
        for page, state in ((ada, "Paid"), (chidi, "Declined"), (bjorn, "Paid")):
            self._wait_for_text(page, state)
        _check_claim(
            self._wait_for_mail("is confirmed", 2) == ["Ada", "Björn"]
            and self._wait_for_log(r"Retrying ChargeJob .* after 2 attempts"),
            "Two orders are paid and confirmed by mail, one on its third attempt.",
        )

        _print_title("Chidi pays with another card.")
        self._wait_for_text(self._browser.post(chidi.url, card="good"), "Paid")
        _check_claim(
            self._wait_for_mail("is confirmed", 3) == ["Ada", "Björn", "Chidi"],
            "Each order has one confirmation.",
        )

    def kill_worker_during_workflow(self) -> None:
        _print_title("Dana's card is charged, and the worker is killed before the bank responds.")
        page = self._place_order("Dana", "slow")
        self._wait_for_log("The bank has taken the payment")
        self._kill_workers("during the charge")
        order_page = self._wait_for_text(page, "Tracking code").text
        _check_claim(
            "R-00004" in order_page,
            "The workflow continued on a new worker. The receipt is the fourth: one per order.",
        )

        _print_title("The worker is killed again, and then the carrier loses Dana's parcel.")
        self._kill_workers("before the parcel is shipped")
        self._browser.post("/admin/orders/4/lost")
        self._wait_for_text(page, "Refunded")
        _check_claim(
            self._wait_for_mail("is refunded", 1) == ["Dana"]
            and self._wait_for_mail("is confirmed", 4).count("Dana") == 1,
            "The workflow resumed, repeated no step, and ran its compensation: a refund.",
        )

    def announce_product(self) -> None:
        _print_title("The owner publishes a tea. A batch mails every customer, five a second.")
        draft = re.findall(r'action="([^"]+/publish)"', self._browser.get("/admin/").text)[0]
        self._browser.post(draft)
        self._wait_for_mail("Announcement report", 1)
        recipient_names = self._wait_for_mail("New in the shop", 6)
        _check_claim(
            len(set(recipient_names)) == len(recipient_names)
            and "6 of 6" in self._environment.inbox[-1].get_content(),
            "Six customers got one mail each, and then the owner got the report.",
        )

    def transfer_credit(self) -> None:
        _print_title("A transactional job moves $10 of store credit from Ada to Björn.")
        page = self._browser.post(
            "/admin/transfers", sender="a@example.com", recipient="b@example.com", amount="10"
        )
        balances = self._wait_for_text(page, "Moved").text
        _check_claim(
            re.search(r"Ada .*\$15\.00", balances) and re.search(r"Björn .*\$35\.00", balances),
            "Ada has $15 and Björn has $35.",
        )

    def kill_worker_during_import(self) -> None:
        _print_title(
            f"The owner imports {IMPORT_ROWS:,} products, and the worker is killed partway."
        )
        rows = (f"B-{number},Blend No. {number},9.50\n" for number in range(IMPORT_ROWS))
        page = self._browser.upload("/admin/imports", "a.csv", "sku,name,price\n" + "".join(rows))
        progress = self._environment.wait_until(
            "the import to report progress",
            lambda: re.search(r"[\d,]{5,} of [\d,]+ rows", self._browser.get(page.url).text),
        )
        self._kill_workers(f"with the page at {progress[0]}")
        result = self._wait_for_text(page, "Imported").text
        cursor = int(self._wait_for_log(r"resumed from cursor '(\d+)'")[1])
        _check_claim(
            f"{IMPORT_ROWS:,} added as drafts, 0 updated" in result,
            f"A new worker resumed from row {cursor:,}. No row was lost or saved twice.",
        )

    def _kill_workers(self, description: str) -> None:
        for worker in psutil.Process(self._environment.worker.popen.pid).children():
            worker.kill()
            click.secho(f"  kill -9 {worker.pid}, {description}", fg="red")

    def _place_order(self, name: str, card: str) -> Page:
        email = f"{name[0].lower()}@example.com"
        return self._browser.post(
            "/products/SEN-100", name=name, email=email, price=1250, quantity=1, card=card
        )

    def _wait_for_text(self, page: Page, text: str) -> Page:
        def reload_page() -> Page | None:
            latest = self._browser.get(page.url)
            return latest if text in latest.text else None

        return self._environment.wait_until(f"{text!r} at {page.url}", reload_page)

    def _wait_for_mail(self, subject: str, count: int) -> list[str]:
        """Wait for `count` messages that match `subject`, and return the recipients' names."""

        def get_recipient_names() -> list[str]:
            messages = [
                message for message in self._environment.inbox if subject in message["Subject"]
            ]
            return sorted(message["To"].addresses[0].display_name for message in messages)

        self._environment.wait_until(
            f"{count} of {subject!r}", lambda: len(get_recipient_names()) >= count
        )
        return get_recipient_names()

    def _wait_for_log(self, pattern: str) -> re.Match[str]:
        return self._environment.wait_until(
            repr(pattern), lambda: re.search(pattern, self._environment.read_logs())
        )


def _print_title(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _check_claim(is_true: object, claim: str) -> None:
    if not is_true:
        raise DemoError(f"Check failed: {claim}")
    click.secho(f"  ✓ {claim}", fg="green")

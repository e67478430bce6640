"""The sample app with a `QueueListener`, a handler on `app.logger`, and Sentry."""

import json
import logging
import os
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from queue import Queue

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from tests.sample import create_app

app = create_app()
directory = Path(app.instance_path)

records = Queue()
logging.basicConfig(level=logging.INFO, handlers=[QueueHandler(records)])
QueueListener(records, logging.FileHandler(directory / "queued.log")).start()

app_handler = logging.FileHandler(directory / "app.log")
app_handler.setLevel(logging.ERROR)
app.logger.addHandler(app_handler)


class FileTransport(sentry_sdk.Transport):
    """Writes only when it is flushed, as a transport with a background thread may."""

    def __init__(self, options):
        super().__init__(options)
        self.events = []

    def capture_envelope(self, envelope):
        self.events += filter(None, [envelope.get_event()])

    def flush(self, *_, **__):
        with (directory / "sentry.jsonl").open("a") as file:
            while self.events:
                print(json.dumps(self.events.pop()), file=file)


log_integrations = [LoggingIntegration(event_level=logging.ERROR)]
sentry_sdk.init(
    "http://key@127.0.0.1/1",
    transport=FileTransport,
    integrations=log_integrations if "SENTRY_REPORTS_LOGS" in os.environ else [],
)

"""The Celery app that jobkit creates when `celery_app` is not given."""

import re
import ssl
from bisect import bisect_right
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu.utils.url import parse_url

from jobkit.adapters.celery import redis_transport
from jobkit.adapters.celery.pool import TaskPool
from jobkit.adapters.celery.rabbitmq import AnyTypeQueues, build_queue
from jobkit.adapters.celery.rabbitmq_steps import UsePerConsumerPrefetch
from jobkit.errors import ConfigurationError

# Redis has ten levels, and 0 runs first. Each bound is the lowest priority of the next level.
_LEVEL_BOUNDS = (-9, 0, 1, 2, 3, 5, 10, 20, 100)
_REDIS_SCHEMES = ("redis", "rediss", "redis+socket")
_RABBITMQ_SCHEMES = ("amqp", "amqps", "pyamqp")


def get_priority_level(priority: int) -> int:
    return bisect_right(_LEVEL_BOUNDS, priority)


def create_celery_app(broker_url: str, alive_threshold: float) -> Celery:
    scheme = broker_url.partition("://")[0]
    app = Celery("jobkit", set_as_current=False)
    app.conf.update(
        broker_connection_max_retries=None,
        accept_content=["json"],
        task_default_queue="default",
        worker_pool=TaskPool,
        worker_redirect_stdouts=False,
    )
    if scheme in _REDIS_SCHEMES:
        _configure_redis(app, broker_url, alive_threshold)
    elif scheme in _RABBITMQ_SCHEMES:
        _configure_rabbitmq(app, broker_url)
    else:
        raise ConfigurationError(
            "JOBKIT_BROKER_URL must start with redis://, rediss://, amqp:// or amqps://. "
            "For another transport, such as sentinel://, configure a Celery app and set "
            "JOBKIT_QUEUE_ADAPTER to CeleryAdapter(celery_app)."
        )
    return app


def _set_broker_url(app: Celery, url: str) -> None:
    # The CELERY_BROKER_URL variable overrides broker_url, but not the other two.
    app.conf.update(broker_url=url, broker_read_url=url, broker_write_url=url)


def _configure_redis(app: Celery, url: str, alive_threshold: float) -> None:
    _set_broker_url(app, re.sub("rediss?", redis_transport.SCHEME, url, count=1))
    if url.startswith("rediss://"):  # `ssl_*` parameters in the URL replace this.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    app.conf.broker_transport_options = {
        "priority_steps": list(range(len(_LEVEL_BOUNDS) + 1)),
        # A short timeout is safe, because a live worker renews its messages.
        "visibility_timeout": alive_threshold,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
        "unacked_mutex_expire": alive_threshold,
        # With the default keys, that timeout would also redeliver other Celery apps' tasks.
        "unacked_key": "jobkit:unacked",
        "unacked_index_key": "jobkit:unacked_index",
        "unacked_mutex_key": "jobkit:unacked_mutex",
    }


def _configure_rabbitmq(app: Celery, url: str) -> None:
    _set_broker_url(app, _configure_amqp_tls(app, url) if url.startswith("amqps://") else url)
    app.conf.update(
        broker_channel_error_retry=True,
        task_queues=[build_queue("default")],
        worker_prefetch_multiplier=2,  # The limit applies to each queue.
    )
    app.amqp.queues_cls = AnyTypeQueues
    app.steps["consumer"].add(UsePerConsumerPrefetch)


def _configure_amqp_tls(app: Celery, url: str) -> str:
    """Move the `ssl_*` parameters of `url` into the config, and return `url` without them."""
    parts = urlsplit(url)
    options: dict[str, Any] = {"cert_reqs": ssl.CERT_REQUIRED}
    options |= {name.removeprefix("ssl_"): v for name, v in parse_url(url).get("ssl", {}).items()}
    if options.pop("check_hostname", options["cert_reqs"] != ssl.CERT_NONE):
        options["server_hostname"] = parts.hostname  # Without it, any host's certificate passes.
    app.conf.broker_use_ssl = options
    query = urlencode([item for item in parse_qsl(parts.query) if not item[0].startswith("ssl_")])
    return parts._replace(query=query).geturl()

"""The sample app, with start and stop hooks."""

from jobkit import signals
from tests.sample import create_app, get_instance_directory, record_event, wait_at_barrier

app = create_app()


def connect_hook(signal):
    @signal.connect_via(app)
    def hook(app, **_):
        with app.app_context():
            record_event(signal.name)
            if (hang_file := get_instance_directory() / f"hang-{signal.name}").exists():
                hang_file.unlink()
                wait_at_barrier("never")

    return hook


hooks = [
    connect_hook(signals.supervisor_started),
    connect_hook(signals.supervisor_stopped),
    connect_hook(signals.worker_started),
    connect_hook(signals.worker_stopped),
]

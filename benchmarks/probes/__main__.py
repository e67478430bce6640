"""Call one probe, and print its metrics as JSON."""

import json
import sys
from contextlib import redirect_stdout
from pkgutil import resolve_name

if __name__ == "__main__":
    name, arguments = sys.argv[1:]
    with redirect_stdout(sys.stderr):
        metrics = resolve_name("benchmarks.probes." + name.replace(".", ":"))(
            *json.loads(arguments)
        )
    print(json.dumps(metrics))

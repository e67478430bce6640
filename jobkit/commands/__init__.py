"""The commands of `jobkit`. Each imports its implementation lazily, to keep `--help` fast."""

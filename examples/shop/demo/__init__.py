"""The program behind `bin/demo`. The shop does not import it."""

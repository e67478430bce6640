"""The process that starts, monitors and replaces workers."""

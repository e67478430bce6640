"""Recurring schedules, written as cron or as English."""

from jobkit.config.cron.schedule import Schedule

__all__ = ["Schedule"]

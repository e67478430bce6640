"""Assertions on what is enqueued and what has been performed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Unpack

from jobkit.core.job import Job
from jobkit.testing.seen_job import Criteria, Matcher, SeenJob

_MAX_LISTED_JOBS = 20


class Assertions(ABC):
    """Each takes a job class, several, or a function of a `SeenJob`. With none, any job counts."""

    #: Every run so far, in order. A job that was retried is here once for each attempt.
    performed: list[SeenJob]

    @property
    @abstractmethod
    def enqueued(self) -> list[SeenJob]:
        """The jobs that wait to run, oldest first. Delayed jobs and retries are among them."""

    @abstractmethod
    def _get_uncommitted(self) -> list[str]: ...

    def assert_enqueued(
        self, match: Matcher = None, /, *, times: int | None = None, **criteria: Unpack[Criteria]
    ) -> list[SeenJob]:
        """Fail unless such a job waits, or exactly `times` of them do. Returns the matches."""
        __tracebackhide__ = True
        return self._assert_matches("enqueued", self.enqueued, match, times, criteria)

    def assert_not_enqueued(self, match: Matcher = None, /, **criteria: Unpack[Criteria]) -> None:
        """Fail if such a job waits."""
        __tracebackhide__ = True
        self.assert_enqueued(match, times=0, **criteria)

    def assert_performed(
        self, match: Matcher = None, /, *, times: int | None = None, **criteria: Unpack[Criteria]
    ) -> list[SeenJob]:
        """Fail unless such a job has run, or there were exactly `times` runs. Returns them."""
        __tracebackhide__ = True
        return self._assert_matches("performed", self.performed, match, times, criteria)

    def assert_not_performed(self, match: Matcher = None, /, **criteria: Unpack[Criteria]) -> None:
        """Fail if such a job has run."""
        __tracebackhide__ = True
        self.assert_performed(match, times=0, **criteria)

    def _assert_matches(
        self, verb: str, jobs: list[SeenJob], match: Matcher, times: int | None, criteria: Criteria
    ) -> list[SeenJob]:
        __tracebackhide__ = True
        # Checked first: with no job to compare, a misspelling would pass a negative assertion.
        if unknown := criteria.keys() - Criteria.__optional_keys__:
            known = ", ".join(sorted(Criteria.__optional_keys__))
            raise TypeError(f"{min(unknown)}= is not something to match. Use times, {known}.")
        expected = _describe_expectation(match, criteria)
        matches = [j for j in jobs if j.matches_class(match) and j.matches_criteria(criteria)]
        if len(matches) == times or (matches and times is None):
            return matches
        amount = "at least 1" if times is None else times or "no"
        lines = [f"Expected {amount} {expected} to be {verb}, but found {len(matches)}."]
        lines += _format_list(verb.capitalize(), jobs) or [f"Nothing is {verb}."]
        if verb == "performed":
            lines += _format_list("Still enqueued", self.enqueued)
        else:
            lines += _format_list("Already performed", self.performed)
        lines += _format_list("Waiting for the test's session to commit", self._get_uncommitted())
        raise AssertionError("\n".join(lines))


def _describe_expectation(match: Matcher, criteria: Criteria) -> str:
    if isinstance(match, str | Job):
        raise TypeError(f"Expected a job's class, not {match!r}.")
    if match is None:
        name = "job"
    elif isinstance(match, Iterable):
        name = " or ".join(cls.__name__ for cls in match)
    else:
        name = match.__name__ if isinstance(match, type) else "matching job"
    details = ", ".join(f"{key}={value!r}" for key, value in criteria.items())
    return f"{name} with {details}" if details else name


def _format_list(title: str, items: list[SeenJob] | list[str]) -> list[str]:
    lines = [f"  {item}" for item in items[:_MAX_LISTED_JOBS]]
    if len(items) > _MAX_LISTED_JOBS:
        lines.append(f"  and {len(items) - _MAX_LISTED_JOBS} more")
    return [f"{title}:", *lines] if items else []

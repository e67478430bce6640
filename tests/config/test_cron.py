import random
from bisect import bisect_right
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from jobkit.config.cron import Schedule
from jobkit.errors import ConfigurationError

UTC = ZoneInfo("UTC")
BERLIN = ZoneInfo("Europe/Berlin")


def to_timestamp(text, zone=UTC):
    timestamp = datetime.fromisoformat(text)
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=zone)).timestamp()


def get_ticks_between(text, start, end, zone=UTC):
    schedule, ticks = Schedule.parse(text, zone), []
    while (start := schedule.get_next_tick(start)) < end:
        ticks.append(start)
    return ticks


def get_next_ticks(text, count=40, zone=UTC):
    schedule, ticks = Schedule.parse(text, zone), [to_timestamp("2027-01-05 10:07:13")]
    for _ in range(count):
        ticks.append(schedule.get_next_tick(ticks[-1]))
    return ticks[1:]


def format_local_times(epoch_times, zone=BERLIN, time_format="%d %H:%M:%S"):
    return [
        datetime.fromtimestamp(epoch_time, zone).strftime(time_format) for epoch_time in epoch_times
    ]


@pytest.mark.parametrize(
    ("phrase", "cron"),
    [
        ("every second", "* * * * * *"),
        ("every 10 seconds", "*/10 * * * * *"),
        ("every minute", "* * * * *"),
        ("every minute at second 30", "30 * * * * *"),
        ("every 15 minutes", "*/15 * * * *"),
        ("every 5 mins", "*/5 * * * *"),
        ("every 15 minutes on weekends", "*/15 * * * 0,6"),
        ("every 120 minutes", "0 */2 * * *"),
        ("every hour at minute 12", "12 * * * *"),
        ("every 6 hours at minutes 0 and 45", "0,45 */6 * * *"),
        ("every day", "0 0 * * *"),
        ("every day at 4am", "0 4 * * *"),
        ("  Every  DAY at 4 A.M.\n", "0 4 * * *"),
        ("daily at noon", "0 12 * * *"),
        ("every day at 12am", "0 0 * * *"),
        ("every day at 12:30pm", "30 12 * * *"),
        ("every day at 23:59:30", "30 59 23 * * *"),
        ("every day at 6am, noon, and 6pm", "0 6,12,18 * * *"),
        ("every weekday at 9:30", "30 9 * * 1-5"),
        ("at 5pm every friday", "0 17 * * 5"),
        ("every Thursday at 1 AM", "0 1 * * 4"),
        ("every mon, wed and fri at 8:00", "0 8 * * 1,3,5"),
        ("every friday to monday at midnight", "0 0 * * 5,6,0,1"),
        ("every week on tuesday", "0 0 * * 2"),
        ("every week", "@weekly"),
        ("every month", "0 0 1 * *"),
        ("every month on the 1st and 15th at 9am", "0 9 1,15 * *"),
        ("every month on the last day", "0 0 L * *"),
        ("every 3 months", "0 0 1 1,4,7,10 *"),
        ("every year", "@annually"),
        ("every 30s", "0,30 * * * * *"),
        ("every 12h at min 50", "50 0,12 * * *"),
        ("every 7 minutes", "0,7,14,21,28,35,42,49,56 * * * *"),
        ("every 5 hours", "0 0,5,10,15,20 * * *"),
        ("every 2 days at 17:00", "0 17 1-31/2 * *"),
        ("every 24 hours", "0 0 * * *"),
        ("every five minutes", "*/5 * * * *"),
        ("every hour, 9am to 6pm", "0 9-18 * * *"),
        ("every 2 hours from 10pm to 4am", "0 22,0,2,4 * * *"),
        ("every 15 minutes between 9am and 5pm on weekdays", "*/15 9-16 * * 1-5"),
        ("every weekday 8am to 5pm on the hour", "0 8-17 * * 1-5"),
        ("every weekday 8:00-17:00 on minute 10 and 30", "10,30 8-16 * * 1-5"),
        ("every hour from monday to friday", "0 * * * 1-5"),
        ("from monday through friday at 19:20", "20 19 * * 1-5"),
        ("every Mon to Thu, 18:20", "20 18 * * 1-4"),
        ("every wed or monday at 17", "0 17 * * 1,3"),
        ("every 15th of the month at noon", "0 12 15 * *"),
        ("every month on days 1,15", "0 0 1,15 * *"),
        ("every day from the 25th to the last", "0 0 25,26,27,28,29,30,31 * *"),
        ("0 9 * * sat-sun", "0 9 * * 0,6"),
        ("0 22-4 * * *", "0 0,1,2,3,4,22,23 * * *"),
        ("50-10/5 * * * *", "0,5,10,50,55 * * * *"),
        ("0 24 1 nov-February *", "0 0 1 1,2,11,12 *"),
        ("0 0 last * *", "0 0 L * *"),
        ("0 0 * * friday#-1", "0 0 * * 5L"),
        ("@Daily", "0 0 * * *"),
        ("@hourly", "0 * * * *"),
        ("@monthly", "0 0 1 * *"),
    ],
)
def test_phrase_matches_equivalent_cron_expression(phrase, cron):
    assert get_next_ticks(phrase) == get_next_ticks(cron)


def test_either_day_field_may_match_when_one_is_a_step():
    days = format_local_times(get_next_ticks("0 6 */10 * mon", 6), UTC, "%a %d")
    assert days == ["Mon 11", "Mon 18", "Thu 21", "Mon 25", "Sun 31", "Mon 01"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("every 45 minutes", 2700),
        ("every 90s", 90),
        ("every 420 seconds", 420),
        ("every 36h", 129600),
    ],
)
@pytest.mark.parametrize("transition", ["2027-03-28 01:00", "2027-10-31 01:00"])
def test_long_interval_is_exact_across_restarts_and_dst(text, seconds, transition):
    start = to_timestamp(transition) - 5 * seconds
    ticks = get_ticks_between(text, start, start + 10 * seconds, BERLIN)

    assert {b - a for a, b in pairwise(ticks)} == {seconds}
    restarted = Schedule.parse(text, BERLIN)
    assert restarted.get_latest_tick(ticks[5] + seconds / 3) == ticks[5]
    assert restarted.get_next_tick(ticks[5] + seconds / 3) == ticks[6]


@pytest.mark.parametrize(
    ("text", "days"), [("every 30 days at 9am", 30), ("every 2 weeks on friday at 9am", 14)]
)
def test_calendar_interval_keeps_its_local_time_across_years(text, days):
    ticks = get_next_ticks(text, zone=BERLIN)
    local_times = [datetime.fromtimestamp(tick, BERLIN) for tick in ticks]

    assert {b - a for a, b in pairwise(local_times)} == {timedelta(days=days)}
    assert {local_time.hour for local_time in local_times} == {9}
    assert Schedule.parse(text, BERLIN).get_latest_tick(ticks[9] - 1) == ticks[8]


def test_times_of_day_keep_their_own_minutes():
    ticks = get_next_ticks("every day at 9am and 5:30pm", 3)
    assert format_local_times(ticks, UTC) == ["05 17:30:00", "06 09:00:00", "06 17:30:00"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "a phrase such as"),
        ("tomorrow", "a phrase such as"),
        ("at 4am", "a phrase such as"),
        ("twice every day", "a phrase such as"),
        ("every day at", "a phrase such as"),
        ("every 0 minutes", "zero"),
        ("every other friday", "not an interval or a day"),
        ("every weekend", "not an interval or a day"),
        ("every day except sunday", "not an interval or a day"),
        ("every friday on the 13th", "Name the days once"),
        ("every day at 9", "not a time of day"),
        ("every day at 13pm", "not a time of day"),
        ("every day at 24:00", "not a time of day"),
        ("every day at 4am sharp", "not a time of day"),
        ("every day at 4am EST", "time zone like"),
        ("every day at 4am at 5am", "'at' twice"),
        ("every hour at 9am", "at minute 12"),
        ("every hour at minute 60", "at minute 12"),
        ("every second at 9am", "Remove it"),
        ("every month on the 31st", "last day"),
        ("every year on friday", "as cron"),
        ("every day at 4am Europe/Berln", "Did you mean Europe/Berlin"),
        ("every 15 minutes from 9 to 5", "without am or pm"),
        ("every hour from 9:30 to 17:00", "whole hours"),
        ("every 90 minutes on weekdays", "not aligned to the clock"),
        ("every 2 days on monday", "Name the days once"),
        ("every month on the first monday", "mon#1"),
        ("every 4M", "minutes or months"),
        ("every 5 years", "limit of 4 years"),
        ("0 4 * * * EST", "whether DST applies"),
        ("0 4 * * * +09:00", "whether DST applies"),
        ("0 4 * * * Tokyo", "neither a day of the week nor a time zone"),
        ("0 mon * * *", "'mon' is not a possible hour"),
        ("0 9 * * mon/wed", "not a possible day-of-week"),
        ("*/0 * * * *", "at least 1"),
        pytest.param("1," * 1_000_000 + "1 * * * *", "^A schedule has at most 1000 c", id="2 MB"),
        ("@reboot", "@hourly"),
        ("@daily at 4am", "on its own"),
        ("* * * *", "this has 4"),
        ("0 0 4 * * * 2027", "this has 7"),
        ("60 * * * *", "'60' is not a possible minute"),
        ("0 0 12 ? * 2", "not a possible day-of-month"),
        ("*/90 * * * *", "at most 60"),
        ("*/2/3 * * * *", "not a possible minute"),
        ("0 0 L/2 * *", "not a step"),
        ("0 0 30 2 *", "'30' is not a possible day-of-month"),
        ("* 2 * 3 0L Europe/Berlin", "never fires"),
        (900, "is text"),
    ],
)
def test_invalid_or_ambiguous_schedule_is_rejected(text, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message):
        Schedule.parse(text, UTC)


@pytest.mark.parametrize(
    "text",
    [
        "0 4 * * * America/New_York",
        "0 0 4 * * * america/new_york",
        "every day at 4am America/New_York",
        "every day at 4am in America/New_York",
    ],
)
def test_trailing_zone_overrides_default_zone(text):
    schedule = Schedule.parse(text, BERLIN)

    assert (schedule.text, schedule.zone.key) == (text, "America/New_York")
    assert schedule.get_next_tick(to_timestamp("2027-01-05")) == to_timestamp("2027-01-05 09:00")


@pytest.mark.parametrize(("number", "day"), [(0, "Sun"), (7, "Sun"), (1, "Mon"), (4, "Thu")])
def test_weekdays_are_numbered_as_in_crontab(number, day):
    assert set(format_local_times(get_next_ticks(f"0 0 * * {number}"), UTC, "%a")) == {day}


def test_after_is_exclusive_and_latest_is_inclusive():
    schedule, tick = Schedule.parse("every day at 4am", UTC), to_timestamp("2027-01-05 04:00")

    assert schedule.get_next_tick(tick - 0.001) == tick
    assert schedule.get_next_tick(tick) == tick + 86400
    assert schedule.get_latest_tick(tick) == schedule.get_latest_tick(tick + 0.999) == tick
    assert schedule.get_latest_tick(tick - 0.001) == tick - 86400


def test_latest_does_not_iterate_over_every_tick(monkeypatch):
    schedule, calls, after = Schedule.parse("* * * * jan *", UTC), [], Schedule.get_next_tick
    monkeypatch.setattr(Schedule, "get_next_tick", lambda *args: calls.append(args) or after(*args))

    assert schedule.get_latest_tick(to_timestamp("2027-11-20")) == to_timestamp(
        "2027-01-31 23:59:59"
    )
    assert len(calls) < 100


def test_latest_finds_tick_years_earlier():
    assert Schedule.parse("0 0 29 2 *", UTC).get_latest_tick(
        to_timestamp("2027-06-01")
    ) == to_timestamp("2024-02-29")


SPRING = to_timestamp("2027-03-26 23:30", BERLIN), to_timestamp("2027-03-29 23:30", BERLIN)
AUTUMN = to_timestamp("2027-10-29 23:30", BERLIN), to_timestamp("2027-11-01 23:30", BERLIN)


@pytest.mark.parametrize(
    ("text", "days", "expected"),
    [
        ("0 0 * * *", SPRING, ["27 00:00:00", "28 00:00:00", "29 00:00:00"]),
        ("0 0 * * *", AUTUMN, ["30 00:00:00", "31 00:00:00", "01 00:00:00"]),
        ("30 2 * * *", SPRING, ["27 02:30:00", "28 03:00:00", "29 02:30:00"]),
        ("30 2 * * *", AUTUMN, ["30 02:30:00", "31 02:30:00", "01 02:30:00"]),
        ("15 30 2 * * *", SPRING, ["27 02:30:15", "28 03:00:00", "29 02:30:15"]),
        ("15 30 2 * * *", AUTUMN, ["30 02:30:15", "31 02:30:15", "01 02:30:15"]),
    ],
)
def test_dst_transition_neither_skips_nor_repeats_daily_job(text, days, expected):
    assert format_local_times(get_ticks_between(text, *days, BERLIN)) == expected


@pytest.mark.parametrize("days", [SPRING, AUTUMN])
@pytest.mark.parametrize(
    ("text", "interval"), [("@hourly", 3600), ("12 0-23 * * *", 3600), ("every 15 minutes", 900)]
)
def test_interval_is_constant_across_dst_transition(text, interval, days):
    assert {b - a for a, b in pairwise(get_ticks_between(text, *days, BERLIN))} == {interval}


@pytest.mark.parametrize("change", ["2027-03-28 01:00", "2027-10-31 01:00"])
def test_every_second_continues_across_dst_transition(change):
    start = to_timestamp(change) - 3
    assert get_ticks_between("every second", start, start + 6, BERLIN) == [
        start + n for n in range(1, 6)
    ]


def test_from_inside_the_repeated_hour_a_daily_job_is_next_due_tomorrow():
    schedule, repeated_time = (
        Schedule.parse("30 2 * * *", BERLIN),
        to_timestamp("2027-10-31 02:10+01:00"),
    )

    assert schedule.get_next_tick(repeated_time) == to_timestamp("2027-11-01 02:30+01:00")
    assert schedule.get_latest_tick(repeated_time) == to_timestamp("2027-10-31 02:30+02:00")


# The remaining code compares a year of ticks with a minute-by-minute reference implementation.

YEAR = range(int(to_timestamp("2027-01-01")), int(to_timestamp("2028-01-01")), 60)
MINUTE = timedelta(minutes=1)
MINUTES = {"0": {0}, "30": {30}, "15,45": {15, 45}, "59": {59}, "*/30": {0, 30}}
HOURS = {"*": range(24), "0": {0}, "2": {2}, "23": {23}, "1-3": {1, 2, 3}, "*/2": range(0, 24, 2)}
WEEKDAYS = {"*": range(1, 8), "sat,sun": {6, 7}, "0": {7}}


@cache
def index_local_minutes(zone):
    """Map (weekday, hour, minute) to all its timestamps, and to those that first reach it."""
    occurrences, first_occurrences = {}, {}
    latest_local_time = datetime.fromtimestamp(YEAR[0] - 60, zone).replace(tzinfo=None)
    for epoch_time in YEAR:
        now = datetime.fromtimestamp(epoch_time, zone).replace(tzinfo=None)
        occurrences.setdefault((now.isoweekday(), now.hour, now.minute), []).append(epoch_time)
        while latest_local_time < now:
            latest_local_time += MINUTE
            key = (latest_local_time.isoweekday(), latest_local_time.hour, latest_local_time.minute)
            first_occurrences.setdefault(key, []).append(epoch_time)
    return occurrences, first_occurrences


@pytest.mark.parametrize(
    "zone",
    [
        "Europe/Berlin",
        "America/New_York",
        "America/Santiago",  # changes at midnight
        "Australia/Lord_Howe",  # changes by half an hour
    ],
)
def test_year_of_ticks_matches_a_minute_by_minute_check(zone):
    rng, zone = random.Random(zone), ZoneInfo(zone)
    occurrences, first_occurrences = index_local_minutes(zone)

    for hour in [*HOURS, *HOURS]:
        minute, weekday = rng.choice([*MINUTES]), rng.choice([*WEEKDAYS])
        text = f"{minute} {hour} * * {weekday}"
        clock = occurrences if hour == "*" or minute.startswith("*") else first_occurrences
        keys = [(d, h, m) for d in WEEKDAYS[weekday] for h in HOURS[hour] for m in MINUTES[minute]]
        expected = sorted({epoch_time for key in keys for epoch_time in clock[key]})

        assert get_ticks_between(text, YEAR.start - 1, YEAR.stop, zone) == expected, text

        schedule = Schedule.parse(text, zone)
        for timestamp in sample_timestamps(zone, rng):
            index = bisect_right(expected, timestamp)
            ticks = (schedule.get_latest_tick(timestamp), schedule.get_next_tick(timestamp))
            assert ticks == (expected[index - 1], expected[index]), (text, timestamp)


def sample_timestamps(zone, rng):
    """Return a few timestamps between the DST transitions, and many around them."""
    hours = YEAR[::60]
    offsets = [datetime.fromtimestamp(hour, zone).utcoffset() for hour in hours]
    changes = [hour for hour, (a, b) in zip(hours, pairwise(offsets), strict=False) if a != b]
    assert len(changes) == 2
    uniform_samples = [rng.uniform(*changes) for _ in range(10)]
    return uniform_samples + [
        hour + rng.uniform(-5400, 9000) for hour in changes for _ in range(20)
    ]

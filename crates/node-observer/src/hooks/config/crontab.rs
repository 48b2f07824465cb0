//! A `crontab`, in the dialect of robfig/cron, which shell-operator uses.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use jiff::{Timestamp, Zoned, civil::Date, tz::TimeZone};

const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const WEEKDAYS: &str = "sun mon tue wed thu fri sat";
/// The longest wait for a 29 February on a given weekday.
const HORIZON_DAYS: usize = 40 * 366;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::hooks) enum Crontab {
    Every(Duration),
    At(Box<Calendar>),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::hooks) struct Calendar {
    zone: TimeZone,
    /// From seconds to weekdays, with a bit for each value.
    fields: [u64; 6],
    /// If both days of the month and weekdays are listed, either is enough.
    needs_both_days: bool,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::hooks) enum CrontabError {
    #[error(
        "it must have 5 fields, or 6 with the seconds first, or be such as @daily or @every 5m"
    )]
    Form,
    #[error("{0:?} is not a value, range or step within {1:?}")]
    Field(String, RangeInclusive<u8>),
    #[error(transparent)]
    Zone(#[from] jiff::Error),
    #[error("there is no such day")]
    Never,
}

impl FromStr for Crontab {
    type Err = CrontabError;

    fn from_str(text: &str) -> Result<Self, CrontabError> {
        let mut words: Vec<_> = text.split_whitespace().collect();
        let zone = words.first().and_then(|word| word.strip_prefix("TZ="));
        words.drain(..usize::from(zone.is_some()));
        let [second, minute, hour, day, month, weekday] = match words[..] {
            ["@every", period] => {
                let period = podwright_core::duration::parse(period).ok_or(CrontabError::Form)?;
                return Ok(Self::Every(Duration::from_secs(period.as_secs().max(1))));
            }
            ["@yearly" | "@annually"] => ["0", "0", "0", "1", "1", "*"],
            ["@monthly"] => ["0", "0", "0", "1", "*", "*"],
            ["@weekly"] => ["0", "0", "0", "*", "*", "0"],
            ["@daily" | "@midnight"] => ["0", "0", "0", "*", "*", "*"],
            ["@hourly"] => ["0", "0", "*", "*", "*", "*"],
            [minute, hour, day, month, weekday] => ["0", minute, hour, day, month, weekday],
            _ => words.try_into().map_err(|_| CrontabError::Form)?,
        };
        let calendar = Calendar {
            zone: zone.map_or_else(|| Ok(TimeZone::system()), TimeZone::get)?,
            fields: [
                field(second, 0..=59, "")?,
                field(minute, 0..=59, "")?,
                field(hour, 0..=23, "")?,
                field(day, 1..=31, "")?,
                field(month, 1..=12, MONTHS)?,
                field(weekday, 0..=6, WEEKDAYS)?,
            ],
            needs_both_days: [day, weekday].iter().any(|field| field.contains(['*', '?'])),
        };
        calendar.after(Timestamp::UNIX_EPOCH).ok_or(CrontabError::Never)?;
        Ok(Self::At(calendar.into()))
    }
}

fn field(text: &str, all: RangeInclusive<u8>, names: &str) -> Result<u64, CrontabError> {
    let value = |text: &str| {
        let mut named = names.split_whitespace().zip(all.clone());
        let named = named.find(|(name, _)| name.eq_ignore_ascii_case(text));
        named.map(|(_, value)| value).or(text.parse().ok()).filter(|value| all.contains(value))
    };
    let bits = |item: &str| {
        let (range, step) = item.split_once('/').map_or((item, None), |it| (it.0, Some(it.1)));
        let range = match (range, range.split_once('-')) {
            ("*" | "?", _) => all.clone(),
            (_, Some((first, last))) => value(first)?..=value(last)?,
            (first, None) if step.is_some() => value(first)?..=*all.end(),
            (only, None) => value(only)?..=value(only)?,
        };
        let step = step.unwrap_or("1").parse().ok().filter(|step| *step > 0)?;
        range.step_by(step).map(|value| 1_u64 << value).reduce(|a, b| a | b)
    };
    text.split(',').try_fold(0, |so_far, item| {
        Ok(so_far | bits(item).ok_or_else(|| CrontabError::Field(item.into(), all.clone()))?)
    })
}

impl Crontab {
    pub(in crate::hooks) fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(period) => time.checked_add(*period).ok(),
            Self::At(calendar) => calendar.after(time),
        }
    }
}

impl Calendar {
    /// It moves on in real time, so an hour that the clocks repeat counts twice.
    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let at = |second| Some(Timestamp::from_second(second).ok()?.to_zoned(self.zone.clone()));
        let (mut time, mut days): (Zoned, _) = (at(time.as_second() + 1)?, 0);
        while days < HORIZON_DAYS {
            let (minute, second) = (i64::from(time.minute()), i64::from(time.second()));
            let skip = if !self.has_day(time.date()) {
                (time, days) = (time.tomorrow().ok()?.start_of_day().ok()?, days + 1);
                continue;
            } else if !self.has(2, time.hour()) {
                3600 - 60 * minute - second
            } else if !self.has(1, time.minute()) {
                60 - second
            } else if !self.has(0, time.second()) {
                1
            } else {
                return Some(time.timestamp());
            };
            time = at(time.timestamp().as_second() + skip)?;
        }
        None
    }

    fn has_day(&self, date: Date) -> bool {
        let day = self.has(3, date.day());
        let weekday = self.has(5, date.weekday().to_sunday_zero_offset());
        self.has(4, date.month())
            && if self.needs_both_days { day && weekday } else { day || weekday }
    }

    fn has(&self, field: usize, value: i8) -> bool {
        self.fields[field] & (1 << value) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In a zone that is an hour ahead of UTC, and two from 29 March to 25 October 2026.
    fn next(text: &str, after: &str) -> String {
        let mut crontab: Crontab = text.parse().unwrap();
        if let Crontab::At(calendar) = &mut crontab {
            calendar.zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        }
        crontab.after(after.parse().unwrap()).unwrap().to_string()
    }

    #[test]
    fn each_form_finds_its_next_time() {
        // A Thursday.
        let now = "2026-01-01T10:00:00.5Z";
        for (crontab, expected) in [
            ("* * * * *", "2026-01-01T10:01:00Z"),
            ("*/10 * * * * *", "2026-01-01T10:00:10Z"),
            ("7/20,3 * * * *", "2026-01-01T10:03:00Z"),
            ("0 2 */3 * * *", "2026-01-01T11:02:00Z"),
            ("30 8-10/2 ? FEB mon-Wed", "2026-02-02T07:30:00Z"),
            ("0 0 13 * fri", "2026-01-01T23:00:00Z"),
            ("0 0 */2 * fri", "2026-01-08T23:00:00Z"),
            ("0 12 29 2 *", "2028-02-29T11:00:00Z"),
            ("@weekly", "2026-01-03T23:00:00Z"),
            ("@every 1m30s", "2026-01-01T10:01:30.5Z"),
        ] {
            assert_eq!(next(crontab, now), expected, "{crontab}");
        }
        let utc: Crontab = "TZ=UTC @daily".parse().unwrap();
        assert_eq!(utc.after(now.parse().unwrap()).unwrap().to_string(), "2026-01-02T00:00:00Z");
    }

    #[test]
    fn an_hour_that_the_clocks_skip_is_skipped_and_one_that_they_repeat_is_repeated() {
        assert_eq!(next("30 2 * * *", "2026-03-28T12:00:00Z"), "2026-03-30T00:30:00Z");
        assert_eq!(next("30 2 * * *", "2026-10-25T00:30:00Z"), "2026-10-25T01:30:00Z");
    }

    #[test]
    fn a_mistake_is_named() {
        for (crontab, expected) in [
            ("", "5 fields"),
            ("* * * *", "5 fields"),
            ("@every soon", "5 fields"),
            ("60 * * * *", "\"60\" is not a value, range or step within 0..=59"),
            ("*/0 * * * *", "\"*/0\""),
            ("1,5-2 * * * *", "\"5-2\""),
            ("0 0 30 2 *", "no such day"),
            ("TZ=Nowhere/Land @daily", "Nowhere/Land"),
        ] {
            let error = crontab.parse::<Crontab>().unwrap_err().to_string();
            assert!(error.contains(expected), "{crontab}: {error}");
        }
    }
}

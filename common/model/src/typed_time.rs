//! Times as people type them, such as `14:05` or `yesterday 14:05`. Every command and route reads them here.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Filters, Span, Timestamp, When};

const EXAMPLES: &str = "14:05, yesterday 14:05, 2026-01-05 09:00, 2026-01-05 or 2026-01-05T09:00:00Z";

/// A time zone: a name such as `Europe/Paris`, or an offset such as `+02:00`.
#[derive(Clone, Debug)]
pub struct Zone {
    name: String,
    rules: TimeZone,
}

impl Zone {
    fn local() -> Self {
        let rules = TimeZone::try_system().unwrap_or(TimeZone::UTC);
        Self { name: rules.iana_name().unwrap_or("local time").to_owned(), rules }
    }

    fn at(&self, time: Timestamp) -> jiff::ZonedDateTime {
        jiff::Timestamp::from_nanosecond(time.0.into())
            .unwrap_or_default()
            .to_zoned_datetime(self.rules.clone())
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let rules = match name {
            "Z" | "z" => Ok(TimeZone::UTC),
            name => jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name),
        };
        let unknown = |_| format!("`{name}` is not a time zone such as UTC, Europe/Paris or +02:00");
        Ok(Self { name: name.to_owned(), rules: rules.map_err(unknown)? })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

#[derive(Clone, Copy)]
enum Day {
    Unsaid,
    Today,
    Yesterday,
    On(Date),
}

/// It has a day, a time of day or both.
struct Typed {
    day: Day,
    time: Option<Time>,
    zone: Zone,
}

impl Typed {
    fn parse(text: &str, zone: &Zone) -> Result<Self, String> {
        let refusal = || format!("`{text}` is neither a duration such as 5m nor a time such as {EXAMPLES}");
        let whole = text.trim();
        let after = |word: &str| {
            whole
                .split_at_checked(word.len())
                .filter(|(head, _)| head.eq_ignore_ascii_case(word))
                .map(|it| it.1)
        };
        let date =
            whole.split_at_checked(10).filter(|(head, _)| head.match_indices('-').map(|it| it.0).eq([4, 7]));
        let (day, rest) = match (after("today"), after("yesterday"), date) {
            (Some(rest), ..) => (Day::Today, rest),
            (_, Some(rest), _) => (Day::Yesterday, rest),
            (.., Some((date, rest))) => (
                Day::On(date.parse().map_err(|_| format!("`{date}` is not a day of the calendar"))?),
                rest.strip_prefix(['T', 't']).unwrap_or(rest),
            ),
            _ => (Day::Unsaid, whole),
        };
        let rest = rest.trim_start();
        let (clock, rest) =
            rest.split_at(rest.find(|it| !matches!(it, '0'..='9' | ':' | '.')).unwrap_or(rest.len()));
        let time = match (clock.find(':'), day) {
            (Some(digits @ 1..=2), _) => Some(
                format!("{}{clock}", &"0"[digits - 1..])
                    .parse()
                    .map_err(|_| format!("`{clock}` is not a time of day from 00:00 to 23:59:59"))?,
            ),
            (None, Day::Today | Day::Yesterday | Day::On(_)) if clock.is_empty() => None,
            _ => return Err(refusal()),
        };
        let own = Some(rest.trim().trim_matches(['[', ']'])).filter(|name| !name.is_empty());
        Ok(Self { day, time, zone: own.map_or(Ok(zone.clone()), str::parse)? })
    }

    /// A time of day alone is the first after `since`, or else the latest up to now. A day alone is its first
    /// moment, or its last if it `is_end`.
    fn resolve(
        &self,
        is_end: bool,
        since: Option<Timestamp>,
        now: &mut impl FnMut() -> Result<Timestamp, String>,
    ) -> Result<Timestamp, String> {
        let (Self { day, time, zone }, out_of_range) =
            (self, || "it is not between 1970 and 2554".to_owned());
        let date = match (*day, since) {
            (Day::On(date), _) => Ok(date),
            (Day::Today, _) => Ok(zone.at(now()?).date()),
            (Day::Yesterday, _) => zone.at(now()?).date().yesterday(),
            (Day::Unsaid, Some(since)) => match zone.at(since) {
                since if *time < Some(since.time()) => since.date().tomorrow(),
                since => Ok(since.date()),
            },
            (Day::Unsaid, None) => match zone.at(now()?) {
                now if *time > Some(now.time()) => now.date().yesterday(),
                now => Ok(now.date()),
            },
        };
        let is_whole_day = is_end && time.is_none();
        let date = date.and_then(|date| if is_whole_day { date.tomorrow() } else { Ok(date) });
        let civil = date.map_err(|_| out_of_range())?.to_datetime(time.unwrap_or_default());
        let (found, shown) = (zone.rules.to_ambiguous_timestamp(civil), civil.strftime("%F %T"));
        match found.offset() {
            AmbiguousOffset::Gap { .. } if time.is_some() => {
                return Err(format!(
                    "{shown} does not exist in {zone}, whose clocks skipped it for daylight saving"
                ));
            }
            AmbiguousOffset::Fold { before, after } if time.is_some() => {
                return Err(format!(
                    "{shown} came twice in {zone}, whose clocks went back from daylight saving; \
                     add {before} for the first or {after} for the second"
                ));
            }
            _ => {}
        }
        let nanoseconds = found.compatible().ok().map(|it| it.as_nanosecond() - i128::from(is_whole_day));
        nanoseconds.and_then(|it| it.try_into().ok()).map(Timestamp).ok_or_else(out_of_range)
    }
}

/// How the times of a question were read.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "TimesRead")]
pub struct Period {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// That of the times which named none.
    pub zone: String,
    /// The same in words.
    pub text: String,
}

impl Filters {
    /// Sets `since`, `until` and `at` from the texts that are `given` for those names, once `tz` is set. `now` is asked
    /// only if a text needs it. Returns whether any was more than a duration or an exact time, or else the name of the
    /// one at fault and why.
    pub fn read_times<'a>(
        &mut self,
        given: impl Fn(&str) -> Option<&'a str>,
        mut now: impl FnMut() -> Result<Timestamp, String>,
    ) -> Result<bool, (&'static str, String)> {
        let (tz, mut is_typed) = (self.tz.clone(), false);
        let mut read = |name: &'static str, since| {
            let Some(text) = given(name) else { return Ok(None) };
            let when = Span::refuse_months(text).and_then(|()| {
                text.parse().or_else(|_| {
                    is_typed = true;
                    let typed = Typed::parse(text, &tz.clone().unwrap_or_else(Zone::local))?;
                    typed.resolve(name == "until", since, &mut now).map(When::At)
                })
            });
            when.map(Some).map_err(|cause| (name, cause))
        };
        self.since = read("since", None)?;
        let since = if let Some(When::At(time)) = self.since { Some(time) } else { None };
        (self.until, self.at) = (read("until", since)?, read("at", None)?);
        match (since, self.until) {
            (Some(since), Some(When::At(until))) if is_typed && until < since => {
                Err(("until", format!("the period ends at {until}, before it begins at {since}")))
            }
            _ => Ok(is_typed),
        }
    }

    pub fn period_if_given(&self, now: Timestamp) -> Option<Period> {
        self.since.or(self.until).or(self.at).map(|_| self.period(now))
    }

    pub fn period(&self, now: Timestamp) -> Period {
        let zone = self.tz.clone().unwrap_or_else(Zone::local);
        let [since, until, at] = [self.since, self.until, self.at].map(|when| Some(when?.resolve(now)));
        let words =
            [("since", since), ("until", until), ("at", at)].into_iter().filter_map(|(name, time)| {
                let local = zone.at(time?);
                Some(format!(
                    "{name} {} ({})",
                    local.strftime("%F %T %:z"),
                    local.timestamp().strftime("%FT%TZ")
                ))
            });
        let text = match Vec::from_iter(words).join(", ") {
            words if words.is_empty() => "No time was given.".to_owned(),
            words => format!("Times in {zone}: {words}."),
        };
        Period { since, until, at, zone: zone.name, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is 00:30 on the 6th in Paris.
    fn read(zone: &str, given: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let (mut filters, now) =
            (Filters { tz: Some(zone.parse()?), ..Filters::default() }, "2026-01-05T23:30Z");
        let text = |name: &str| given.iter().find(|it| it.0 == name).map(|it| it.1);
        filters.read_times(text, || now.parse()).map_err(|(name, cause)| format!("{name}: {cause}"))?;
        let Period { since, until, at, .. } = filters.period(now.parse()?);
        Ok([since, until, at].iter().flatten().map(|it| it.to_string()[5..19].to_owned()).collect())
    }

    #[test]
    fn times_are_local_unless_they_name_a_zone() {
        for (text, expected) in [
            ("0:05", "01-05T23:05:00"),
            ("14:05", "01-05T13:05:00"),
            ("14:05:30.5", "01-05T13:05:30"),
            ("14:05Z", "01-05T14:05:00"),
            ("14:05 utc", "01-05T14:05:00"),
            ("14:05-05:00", "01-05T19:05:00"),
            ("today", "01-05T23:00:00"),
            (" Yesterday 00:10 ", "01-04T23:10:00"),
            ("2026-07-05 09:00", "07-05T07:00:00"),
            ("2026-01-05T09:00", "01-05T08:00:00"),
            ("2026-01-05 09:00 Asia/Tokyo", "01-05T00:00:00"),
            ("2026-01-05", "01-04T23:00:00"),
            ("2026-10-25 02:30+01", "10-25T01:30:00"),
            ("5m ago", "01-05T23:25:00"),
            ("now", "01-05T23:30:00"),
        ] {
            assert_eq!(read("Europe/Paris", &[("at", text)]), Ok(vec![expected.into()]), "{text}");
        }
    }

    #[test]
    fn a_period_crosses_midnight_and_a_day_is_whole_however_long() {
        for (zone, since, until, expected) in [
            ("Europe/Paris", "23:50", "00:10", ["01-05T22:50:00", "01-05T23:10:00"]),
            ("Europe/Paris", "00:20", "01:00", ["01-05T23:20:00", "01-06T00:00:00"]),
            ("UTC", "2025-03-01 09:00", "10:00", ["03-01T09:00:00", "03-01T10:00:00"]),
            ("Europe/Paris", "2026-03-29", "2026-03-29", ["03-28T23:00:00", "03-29T21:59:59"]),
            // It had no midnight.
            ("America/Sao_Paulo", "2017-10-15", "2017-10-15", ["10-15T03:00:00", "10-16T01:59:59"]),
        ] {
            assert_eq!(read(zone, &[("since", since), ("until", until)]).unwrap(), expected);
        }
    }

    #[test]
    fn what_cannot_be_read_is_refused_by_name() {
        for (text, words) in [
            ("2026-03-29 02:30", "does not exist in Europe/Paris"),
            ("2026-10-25 02:30", "add +02 for the first or +01 for the second"),
            ("2026-02-30", "not a day"),
            ("24:00", "not a time of day"),
            ("2:05 pm", "not a time zone"),
            ("1405", "neither a duration"),
            ("1M", "months"),
            ("1969-01-01", "between 1970"),
            ("2025-01-01", "before it begins"),
        ] {
            let error = read("Europe/Paris", &[("since", "2026-01-01"), ("until", text)]).unwrap_err();
            assert!(error.starts_with("until: ") && error.contains(words), "{error}");
        }
        let pieces =
            ["today", "9999-12-31", "0000-01-01", "T", " ", "2", ":", "59", ".", "-", "+", "Z", "é", "["];
        let mut random = fastrand::Rng::with_seed(1);
        let outcomes = (0..5000).map(|_| {
            let text = String::from_iter((0..random.usize(..7)).map(|_| random.choice(pieces).unwrap()));
            read("+14:00", &[("until", &text)]).is_ok()
        });
        assert!((10..1000).contains(&outcomes.filter(|is_ok| *is_ok).count()));
    }
}

//! The query of a request for logs.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::reply::Problem;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) follow: bool,
    pub(super) previous: bool,
    pub(super) timestamps: bool,
    pub(super) since: Option<Timestamp>,
    pub(super) tail_lines: Option<u64>,
    pub(super) limit_bytes: Option<u64>,
    /// `stdout` or `stderr`, if only one is wanted.
    pub(super) stream: Option<&'static str>,
}

impl Options {
    pub(super) fn parse(query: &str, now: Timestamp) -> Result<Self, Problem> {
        let mut options = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            if options.set(&name, &value, now).is_none() {
                return Err(Problem::bad_request(format!("{value:?} is not a valid {name}")));
            }
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str, now: Timestamp) -> Option<()> {
        let is_on = value != "0" && !value.eq_ignore_ascii_case("false");
        let positive = || value.parse().ok().filter(|number: &u64| *number > 0);
        match (name, value) {
            ("follow", _) => self.follow = is_on,
            ("previous", _) => self.previous = is_on,
            ("timestamps", _) => self.timestamps = is_on,
            ("sinceTime", _) => self.since = Some(value.parse().ok()?),
            ("sinceSeconds", _) => {
                let since = now.checked_sub(Duration::from_secs(positive()?));
                self.since = Some(since.unwrap_or_default().max(Timestamp::UNIX_EPOCH));
            }
            ("tail", "all") | ("stream", "All") => {}
            ("tailLines" | "tail", _) => self.tail_lines = Some(value.parse().ok()?),
            ("limitBytes", _) => self.limit_bytes = Some(positive()?),
            ("stream", "Stdout") => self.stream = Some("stdout"),
            ("stream", "Stderr") => self.stream = Some("stderr"),
            ("stream", _) => return None,
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_good_values_and_names_bad_ones() {
        let parse = |query| Options::parse(query, Timestamp::from_second(100).unwrap());
        let since = |query| parse(query).unwrap().since.unwrap().as_second();
        assert_eq!(since("sinceSeconds=30"), 70);
        assert_eq!(since("sinceSeconds=9223372036854775807"), 0);
        assert_eq!(since("sinceTime=1970-01-01T01%3A00%3A07%2B01%3A00"), 7);
        let expected = Options { follow: true, tail_lines: Some(0), ..Options::default() };
        assert_eq!(parse("follow=true&previous=False&tailLines=0&other=1"), Ok(expected));
        assert_eq!(parse("tailLines=-1").unwrap_err().1, r#""-1" is not a valid tailLines"#);
        for query in ["limitBytes=0", "sinceTime=noon", "stream=both"] {
            assert!(parse(query).is_err(), "{query}");
        }
    }
}

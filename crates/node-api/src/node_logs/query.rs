//! The parameters of a query for a service's log.

use k8s_openapi::jiff::Timestamp;

use crate::reply::Problem;

const MAX_NAMES: usize = 4;
const MAX_NAME: usize = 256;
const MAX_PATTERN: usize = 1024;
const MAX_TAIL_LINES: u32 = 100_000;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Query {
    /// Those of services, or paths, which hold a slash.
    pub(super) names: Vec<String>,
    /// For `journalctl`. Each value is joined to its option, so that none can pass for an option.
    pub(super) options: Vec<String>,
}

impl Query {
    /// `None` if it has none of the parameters.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, Problem> {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            if query.set(&name, &value).is_none() {
                return Err(Problem::bad_request(format!("{value:.80?} is not a valid {name}")));
            }
        }
        match query.names.len() {
            0 if query.options.is_empty() => Ok(None),
            1..=MAX_NAMES => Ok(Some(query)),
            _ => Err(Problem::bad_request(format!("give query 1 to {MAX_NAMES} times"))),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let time = || value.parse().ok().map(Timestamp::as_second).filter(|second| *second >= 0);
        let option = match name {
            "query" => {
                let is_safe = |it: char| it.is_ascii_alphanumeric() || "-_.:@".contains(it);
                let is_valid = value.contains('/') || value.chars().all(is_safe);
                return (is_valid && (1..=MAX_NAME).contains(&value.len()))
                    .then(|| self.names.push(value.into()));
            }
            _ if value.is_empty() => return Some(()),
            "sinceTime" => format!("--since=@{}", time()?),
            "untilTime" => format!("--until=@{}", time()?),
            "boot" => format!("--boot={}", value.parse().ok().filter(|it: &i32| *it <= 0)?),
            "tailLines" => {
                format!("--lines={}", value.parse().ok().filter(|it: &u32| *it <= MAX_TAIL_LINES)?)
            }
            "pattern" if value.len() > MAX_PATTERN || value.contains('\0') => return None,
            "pattern" => format!("--grep={value}"),
            _ => return Some(()),
        };
        self.options.push(option);
        Some(())
    }
}

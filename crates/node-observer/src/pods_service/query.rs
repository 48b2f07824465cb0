//! The query of a request to the pods socket.

use std::{borrow::Cow, path::Path, str::FromStr, time::Duration};

use pod_source::{Lookup, Wanted};

use super::reply::Problem;

const MAX_WAIT: Duration = Duration::from_secs(60);
const KEYS: [&str; 8] = ["pid", "cgroup", "cgroupID", "container", "ip", "log", "uid", "pod"];

pub(super) struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).collect())
    }

    /// Refuses any other parameter, and one that comes twice.
    pub(super) fn allow(&self, names: &[&str]) -> Result<(), Problem> {
        for (index, (name, _)) in self.0.iter().enumerate() {
            if !names.contains(&&**name) || self.0[..index].iter().any(|it| it.0 == *name) {
                return Err(Problem::bad_request(format!("unexpected parameter {name:?}")));
            }
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }

    pub(super) fn is_compact(&self) -> Result<bool, Problem> {
        self.allow(&["view"])?;
        match self.get("view") {
            None | Some("whole") => Ok(false),
            Some("compact") => Ok(true),
            Some(_) => Err(Problem::bad_request("view must be whole or compact")),
        }
    }

    pub(super) fn lookup(&self) -> Result<Lookup<'_>, Problem> {
        let Some((key, value)) = KEYS.into_iter().find_map(|key| Some((key, self.get(key)?)))
        else {
            return Err(Problem::bad_request(format!("give one of: {}", KEYS.join(", "))));
        };
        let qualifier = match key {
            "pid" => "seen",
            "cgroupID" => "controller",
            _ => key,
        };
        self.allow(&[key, qualifier, "wait", "with"])?;
        Ok(match (key, self.get(qualifier)) {
            ("pid", None) => Lookup::Pid(parse(key, value)?),
            ("pid", Some(seen)) => Lookup::Process {
                pid: parse(key, value)?,
                seen: Duration::from_nanos(parse(qualifier, seen)?),
            },
            ("cgroupID", None) => Lookup::CgroupId(parse(key, value)?),
            ("cgroupID", Some(controller)) => {
                Lookup::CgroupV1Id { controller, id: parse(key, value)? }
            }
            ("cgroup", _) => Lookup::Cgroup(value),
            ("container", _) => Lookup::Container(value),
            ("ip", _) => Lookup::Ip(parse(key, value)?),
            ("log", _) => Lookup::Log(Path::new(value)),
            ("uid", _) => Lookup::Uid(value),
            _ => {
                let parts = value.split_once('/');
                let (namespace, name) = parts.ok_or_else(|| invalid("NAMESPACE/NAME", value))?;
                Lookup::Name { namespace, name }
            }
        })
    }

    pub(super) fn wait(&self) -> Result<Option<Duration>, Problem> {
        let parse = |text| {
            let wait = podwright_core::duration::parse(text).filter(|wait| *wait <= MAX_WAIT);
            wait.ok_or_else(|| invalid("wait of up to 60s", text))
        };
        self.get("wait").map(parse).transpose()
    }

    pub(super) fn wanted(&self) -> Result<Option<Wanted>, Problem> {
        let Some(words) = self.get("with") else { return Ok(None) };
        let mut wanted = Wanted::default();
        for word in words.split(',') {
            match word {
                "owner" => wanted.owner = true,
                "namespaceLabels" => wanted.namespace_labels = true,
                "nodeLabels" => wanted.node_labels = true,
                _ => return Err(invalid("detail: owner, namespaceLabels or nodeLabels", word)),
            }
        }
        Ok(Some(wanted))
    }
}

fn parse<T: FromStr>(name: &str, value: &str) -> Result<T, Problem> {
    value.parse().map_err(|_| invalid(name, value))
}

fn invalid(what: &str, value: &str) -> Problem {
    Problem::bad_request(format!("{value:?} is not a valid {what}"))
}

//! Slices, by way of systemd's D-Bus API.
//!
//! No job is waited for. systemd starts a slice and applies its limits before any scope in it.

use std::{io, path::Path, time::Duration};

use zbus::{Connection, DynamicType, Variant};

use super::limits::Limits;

/// systemd answers nothing while it reloads.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const BUS_WAIT: Duration = Duration::from_secs(5);

type Properties = Vec<(&'static str, Variant<'static>)>;

/// Connects on first use.
pub(super) struct Systemd {
    bus: Option<Connection>,
    cgroup_v2: bool,
}

impl Systemd {
    pub(super) fn new(cgroup_v2: bool) -> Self {
        Self { bus: None, cgroup_v2 }
    }

    /// Starts a transient slice, unless it exists. The properties are those that the kubelet gives.
    pub(super) async fn start(&mut self, path: &str) -> io::Result<()> {
        let unit = unit_at(path);
        let io_accounting = if self.cgroup_v2 { "IOAccounting" } else { "BlockIOAccounting" };
        let mut properties: Properties = vec![
            ("Description", format!("Kubernetes pods in {unit}").into()),
            ("Wants", vec![parent_unit(path).to_owned()].into()),
            // Or else a shutdown would stop the slice before its pods have had their time.
            ("DefaultDependencies", false.into()),
        ];
        let accounts = ["MemoryAccounting", "CPUAccounting", io_accounting, "TasksAccounting"];
        properties.extend(accounts.map(|name| (name, true.into())));
        let auxiliary_units: Vec<(&str, Properties)> = Vec::new();
        let arguments = (unit, "replace", properties, auxiliary_units);
        self.call("StartTransientUnit", unit, &arguments, Some("UnitExists")).await
    }

    pub(super) async fn limit(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        let properties = limits.properties(self.cgroup_v2).into_iter();
        let properties: Properties = properties.map(|(name, it)| (name, it.into())).collect();
        let (unit, until_reboot) = (unit_at(path), true);
        self.call("SetUnitProperties", unit, &(unit, until_reboot, properties), None).await
    }

    pub(super) async fn stop(&mut self, path: &str) -> io::Result<()> {
        let unit = unit_at(path);
        self.call("StopUnit", unit, &(unit, "replace"), Some("NoSuchUnit")).await
    }

    async fn call(
        &mut self,
        method: &str,
        unit: &str,
        arguments: &(impl serde::Serialize + DynamicType + Sync),
        harmless_error: Option<&str>,
    ) -> io::Result<()> {
        let call = async {
            let bus = match &self.bus {
                Some(bus) => bus,
                None => self.bus.insert(Connection::system().await.map_err(|error| {
                    format!("the systemd cgroup driver needs D-Bus's system bus: {error}")
                })?),
            };
            let (service, object) = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1");
            let manager = "org.freedesktop.systemd1.Manager";
            match bus.call_method(Some(service), object, Some(manager), method, arguments).await {
                Err(zbus::Error::MethodError(name, ..))
                    if harmless_error.is_some_and(|it| name.ends_with(it)) =>
                {
                    Ok(())
                }
                reply => reply.map(drop).map_err(|error| error.to_string()),
            }
        };
        let outcome = tokio::time::timeout(TIME_LIMIT, call).await;
        outcome
            .unwrap_or_else(|_| Err(format!("no answer within {TIME_LIMIT:?}")))
            .map_err(|why| io::Error::other(format!("systemd's {method} of {unit}: {why}")))
    }
}

fn unit_at(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn parent_unit(path: &str) -> &str {
    path.rsplit('/').nth(1).filter(|name| !name.is_empty()).unwrap_or("-.slice")
}

/// Why the systemd driver cannot work on this machine, with the cure.
pub async fn problem() -> Option<String> {
    if !Path::new("/run/systemd/system").is_dir() {
        let why = "the driver is systemd, which does not run this machine; choose cgroupfs, in \
                   cgroupDriver and for the runtime";
        return Some(why.into());
    }
    let why = match tokio::time::timeout(BUS_WAIT, zbus::Connection::system()).await {
        Ok(connection) => connection.err()?.to_string(),
        Err(_) => "timed out".into(),
    };
    Some(format!("the systemd driver needs D-Bus's system bus: {why}; install and start dbus"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slices_parent_is_the_one_above_it() {
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice";
        assert_eq!(parent_unit(pod), "kubepods-burstable.slice");
        assert_eq!(parent_unit("/kubepods.slice"), "-.slice");
    }
}

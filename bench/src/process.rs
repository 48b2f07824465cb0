//! Reads a process's costs from outside.

use std::{
    fs,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    time::clock_getcpuclockid,
    unistd::{Pid, SysconfVar, sysconf},
};

#[derive(Clone, Copy)]
pub(crate) struct Process(Pid);

impl Process {
    pub(crate) fn this() -> Self {
        Self(Pid::this())
    }

    pub(crate) fn from_pid_file(path: &str) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        Ok(Self(Pid::from_raw(text.trim().parse()?)))
    }

    /// The first process of one of containerd's containers.
    pub(crate) fn of_container(id: &str) -> Result<Self> {
        let tasks = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
        Self::from_pid_file(&format!("{tasks}/{id}/init.pid"))
    }

    /// The same, of the built-in runtime's.
    pub(crate) fn of_built_in_container(id: &str) -> Result<Self> {
        let path = format!("/run/podwright-oci/state/crun/{id}/status");
        let status: serde_json::Value = serde_json::from_slice(&fs::read(&path).context(path)?)?;
        Ok(Self(Pid::from_raw(serde_json::from_value(status["pid"].clone())?)))
    }

    /// The processes whose name begins with `prefix`.
    pub(crate) fn named(prefix: &str) -> Result<Vec<Self>> {
        let ids =
            fs::read_dir("/proc")?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        let all = ids.map(|id| Self(Pid::from_raw(id)));
        Ok(all.filter(|it| it.read("comm").is_ok_and(|name| name.starts_with(prefix))).collect())
    }

    pub(crate) fn id(self) -> Pid {
        self.0
    }

    /// The scheduler's nanoseconds, summed over all threads. Unlike a sum over
    /// `/proc/PID/task/*/schedstat`, the process's clock keeps those of threads that have ended.
    pub(crate) fn own_cpu(self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.0)?.now()?.into())
    }

    /// With that of the helpers that it has run and waited for, such as `mount`.
    pub(crate) fn cpu(self) -> Result<Duration> {
        let stat = self.read("stat")?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let cutime_and_cstime = after_name.split_whitespace().skip(13).take(2);
        let ticks = cutime_and_cstime.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        let per_second = sysconf(SysconfVar::CLK_TCK)?.context("the clock has no tick")?;
        Ok(self.own_cpu()? + Duration::from_secs_f64(ticks / per_second as f64))
    }

    pub(crate) fn rss(self) -> Result<f64> {
        Ok(self.number("status", "VmRSS")? * 1024.0)
    }

    /// Resident bytes, with each shared page divided among the processes that map it.
    pub(crate) fn pss(self) -> Result<f64> {
        Ok(self.number("smaps_rollup", "Pss")? * 1024.0)
    }

    pub(crate) fn peak_rss(self) -> Result<f64> {
        Ok(self.number("status", "VmHWM")? * 1024.0)
    }

    /// Resident bytes that are data and not code.
    pub(crate) fn anonymous_rss(self) -> Result<f64> {
        Ok(self.number("status", "RssAnon")? * 1024.0)
    }

    pub(crate) fn bytes_written(self) -> Result<f64> {
        self.number("io", "write_bytes")
    }

    fn number(self, file: &str, key: &str) -> Result<f64> {
        let text = self.read(file)?;
        let number = field(&text, key).and_then(|it| it.split(' ').next()?.parse().ok());
        number.with_context(|| format!("process {} has no {key}; it may have ended", self.0))
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}

/// The value of a `key: value` line.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// A child that ends when this is dropped.
pub(crate) struct Owned(pub(crate) Child);

impl Owned {
    pub(crate) fn process(&self) -> Process {
        Process(Pid::from_raw(self.0.id().cast_signed()))
    }

    pub(crate) fn kill(&mut self) {
        let _already_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a program to its end, and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// One of the programs of `lab-plugins`.
pub(crate) fn lab_plugin(name: &str) -> Result<String> {
    let folder =
        std::env::var("LAB_PLUGINS").context("LAB_PLUGINS is not set: use scripts/bench")?;
    Ok(format!("{folder}/{name}"))
}

//! What containers use: from their cgroups if they have any, or else from `/proc`. It all blocks.

use std::{cell::LazyCell, io, time::Duration};

use k8s_openapi::jiff::Timestamp;
use podwright_core::usage::Memory;
use podwright_host::{
    Cgroup, boot_id,
    process::{Process as Stat, scheduled_time},
};
use podwright_runtime::ContainerUsage;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    processes::Process,
    record::{ContainerRecord, Record, State},
    store::Store,
};

impl Store {
    /// What the running containers use: all, or those of one pod. `cgroup` finds one's cgroup, given
    /// its ID and the runtime's part of its record.
    pub fn usage<T: Serialize + DeserializeOwned>(
        &self,
        uid: Option<String>,
        cgroup: impl Fn(&str, T) -> Option<Cgroup>,
    ) -> io::Result<Vec<ContainerUsage>> {
        let (mut usages, processes) = (Vec::new(), LazyCell::new(|| Vec::from_iter(Stat::all())));
        for uid in uid.map_or_else(|| self.uids(), |uid| Ok(vec![uid]))? {
            // A pod that cannot be read holds up no other.
            for entry in self.entries(&uid).unwrap_or_default() {
                if let Ok(Some(State { process: Some(first), end: None, .. })) =
                    State::read(&entry.folder)
                    && let Ok(Some(record)) = ContainerRecord::read(&entry.folder)
                    && record.boot_id == boot_id()
                {
                    let cgroup = cgroup(&entry.id, record.own);
                    let summed = LazyCell::new(|| sum(first, &processes).unzip());
                    usages.push(ContainerUsage {
                        id: entry.id,
                        time: Timestamp::now(),
                        cpu_time: cgroup.as_ref().and_then(Cgroup::cpu_time).or_else(|| summed.0),
                        memory: cgroup.as_ref().and_then(Cgroup::memory).or_else(|| summed.1),
                        layer: None,
                    });
                }
            }
        }
        Ok(usages)
    }
}

/// Adds up all below the supervisor, which adopts the container's orphans. Memory that processes
/// share counts for each.
fn sum(first: Process, all: &[Stat]) -> Option<(Duration, Memory)> {
    let parent = all.iter().find(|stat| first == Process::from(*stat))?.parent;
    let supervisor = all.iter().find(|stat| stat.pid == parent)?;
    let (mut cpu_time, mut memory) = (supervisor.children_cpu_time, Memory::default());
    // The table was not read in one instant, so it is not trusted to be a tree.
    let mut others = Vec::from_iter(all.iter().filter(|stat| stat.pid != parent));
    let mut parents = vec![parent];
    while let Some(parent) = parents.pop() {
        for stat in others.extract_if(.., |stat| stat.parent == parent) {
            cpu_time += stat.cpu_time + stat.children_cpu_time;
            memory.rss += stat.rss;
            parents.push(stat.pid);
        }
    }
    (memory.usage, memory.working_set) = (memory.rss, memory.rss);
    // An idle container has not used a tick, and metrics-server takes zero for no reading.
    Some((cpu_time.max(scheduled_time(first.pid).unwrap_or_default()), memory))
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use rustix::process::Pid;

    use super::*;

    #[test]
    fn children_count_whether_they_have_ended_or_still_run() {
        // The outer shell stands for the supervisor. `times` prints what the children have used.
        let container = "(i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done); echo $$; times; \
                         (big=$(seq 1000000); echo held; read -r _; echo ${#big}); :";
        let mut command = Command::new("sh");
        command.args(["-c", r#"sh -c "$0"; :"#, container]);
        let mut supervisor = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(supervisor.stdout.take().unwrap()).lines();
        let [pid, _, spent, _] = [(); 4].map(|()| output.next().unwrap().unwrap());
        let first = Process::of(Pid::from_raw(pid.parse().unwrap()).unwrap()).unwrap();
        let (cpu_time, memory) = sum(first, &Vec::from_iter(Stat::all())).unwrap();
        supervisor.wait().unwrap();

        let spent: f64 = spent.split(['m', 's']).nth(1).unwrap().parse().unwrap();
        assert!(spent > 0.01 && cpu_time.as_secs_f64() > spent - 0.01, "{cpu_time:?} of {spent}");
        assert!((6 << 20..100 << 20).contains(&memory.working_set), "{memory:?}");
    }
}

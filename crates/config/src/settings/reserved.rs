//! What is held back from pods, and the cgroups that enforce it.

use pod_manager::Allocatable;
use podwright_core::{
    id_set::{self, IdSet},
    quantity,
};
use podwright_host::MachineInfo;
use runtime_linux::Budget;
use serde_json::json;

use super::keys::{Keys, as_text};

const ENFORCE: &str = "enforceNodeAllocatable";
/// The kernel's own limit.
const MAX_PIDS: i64 = 4 << 20;

/// For the node's own services: the key of the amounts, that of the cgroup, and the word that has
/// the one enforced on the other.
const SECTIONS: [[&str; 3]; 2] = [
    ["kubeReserved", "kubeReservedCgroup", "kube-reserved"],
    ["systemReserved", "systemReservedCgroup", "system-reserved"],
];

pub(super) struct Reserved {
    /// In the order of [`SECTIONS`].
    budgets: [Budget; 2],
    /// `reservedSystemCPUs`.
    pub(super) cpus: IdSet,
    ephemeral_storage: i64,
    enforced: Vec<String>,
}

impl Reserved {
    pub(super) fn read(keys: &mut Keys, machine: &MachineInfo) -> Self {
        let mut ephemeral_storage = 0_i64;
        let mut budgets = SECTIONS.map(|[section, ..]| {
            let (mut budget, mut storage) = (Budget::default(), None);
            for (resource, value) in keys.map(section).unwrap_or_default() {
                let text = as_text(&value);
                let (field, amount) = match resource.as_str() {
                    "cpu" => (&mut budget.cpu_millis, quantity::millis(&text)),
                    "memory" => (&mut budget.memory, quantity::value(&text)),
                    "ephemeral-storage" => (&mut storage, quantity::value(&text)),
                    "pid" => (&mut budget.pids, quantity::value(&text)),
                    _ => {
                        let expected = "cpu, memory, ephemeral-storage or pid";
                        keys.expect::<()>(section, &json!(resource), expected, None);
                        continue;
                    }
                };
                let (key, expected) =
                    (format!("{section}.{resource}"), "a quantity such as 100m or 1Gi");
                let amount = keys.expect(&key, &value, expected, amount.ok().filter(|it| *it >= 0));
                *field = amount.filter(|amount| *amount > 0);
            }
            ephemeral_storage = ephemeral_storage.saturating_add(storage.unwrap_or(0));
            budget
        });
        let cpus = system_cpus(keys, machine);
        if !cpus.is_empty() {
            let [kube, system] = &mut budgets;
            (kube.cpu_millis, system.cpu_millis) = (None, Some(cpus.len() as i64 * 1000));
        }
        Self { budgets, cpus, ephemeral_storage, enforced: enforced(keys) }
    }

    /// The sum of one resource over both sections.
    pub(super) fn total(&self, field: fn(&Budget) -> Option<i64>) -> i64 {
        self.budgets.iter().filter_map(field).fold(0, i64::saturating_add)
    }

    /// Whether all pods together are held to what is left.
    fn binds_pods(&self) -> bool {
        self.enforces("pods")
    }

    /// Whether pods together may have less memory than the machine has.
    pub(super) fn limits_pods_memory(&self) -> bool {
        self.binds_pods() && self.budgets.iter().any(|budget| budget.memory.is_some())
    }

    fn enforces(&self, word: &str) -> bool {
        self.enforced.iter().any(|it| it == word)
    }

    fn less(&self, amount: i64, field: fn(&Budget) -> Option<i64>) -> i64 {
        amount.saturating_sub(self.total(field))
    }

    /// What is left of `capacity`.
    pub(super) fn taken_from(&self, mut capacity: Allocatable) -> Allocatable {
        capacity.cpu_millis = self.less(capacity.cpu_millis, |it| it.cpu_millis);
        capacity.memory = self.less(capacity.memory, |it| it.memory);
        capacity.ephemeral_storage -= self.ephemeral_storage;
        capacity
    }

    /// Sets the limits of the cgroups above the containers.
    pub(super) fn limit_cgroups(
        &self,
        keys: &mut Keys,
        capacity: Allocatable,
        process_ids: Option<i64>,
        linux: &mut runtime_linux::Config,
    ) {
        let mut pids = process_ids.map(|total| self.less(total, |it| it.pids));
        if pids.is_some_and(|left| left <= 0) {
            let what = "together they hold back all of the machine's process IDs";
            keys.problem("kubeReserved and systemReserved", what);
        }
        let mut left = self.taken_from(capacity);
        if !self.binds_pods() {
            (left, pids) = (capacity, process_ids);
        }
        let pods = &mut linux.pods_budget;
        (pods.cpu_millis, pods.memory, pods.pids) =
            (Some(left.cpu_millis), Some(left.memory), pids);
        linux.reserved_cgroups = self.cgroups(keys);
        let pod_pids_limit = keys.integer("podPidsLimit", -1..=i64::MAX).filter(|it| *it > 0);
        linux.pod_pids_limit = pod_pids_limit.map(|limit| limit.min(MAX_PIDS));
        linux.single_process_oom_kill = keys.boolean("singleProcessOOMKill") == Some(true);
    }

    fn cgroups(&self, keys: &mut Keys) -> Vec<(String, Budget)> {
        let mut cgroups = Vec::new();
        for ([_, key, word], mut budget) in SECTIONS.into_iter().zip(self.budgets) {
            let (name, only_cpu) = (keys.text(key), format!("{word}-compressible"));
            match (self.enforces(word), self.enforces(&only_cpu)) {
                (false, false) => continue,
                (false, true) => (budget.memory, budget.pids) = (None, None),
                (true, false) => {}
                (true, true) => keys.problem(ENFORCE, &format!("choose {word} or {only_cpu}")),
            }
            match name
                .filter(|name| name.split('/').any(|it| !it.is_empty()) && !name.contains(".."))
            {
                Some(name) => cgroups.push((name, budget)),
                None => keys.problem(key, &format!("name a cgroup, since {ENFORCE} has {word}")),
            }
        }
        cgroups
    }
}

fn system_cpus(keys: &mut Keys, machine: &MachineInfo) -> IdSet {
    const KEY: &str = "reservedSystemCPUs";
    let Some(value) = keys.take(KEY) else { return IdSet::new() };
    let parsed = id_set::parse(&as_text(&value)).ok();
    let cpus = keys.expect(KEY, &value, "a list of CPUs such as 0-3,8", parsed).unwrap_or_default();
    if cpus.is_empty() {
        return cpus;
    }
    for [_, cgroup, _] in SECTIONS {
        if keys.peek(cgroup).is_some_and(|name| name != "") {
            keys.problem(KEY, &format!("it cannot be used with {cgroup}"));
        }
    }
    let online = super::topology::read(keys, KEY, machine).map(|machine| machine.cpu_ids());
    if let Some(online) = online.filter(|online| !cpus.is_subset(online)) {
        keys.problem(KEY, &format!("the machine has only the CPUs {}", id_set::format(&online)));
    }
    cpus
}

fn enforced(keys: &mut Keys) -> Vec<String> {
    let Some(value) = keys.take(ENFORCE) else { return vec!["pods".into()] };
    let is_known = |word: &String| {
        let section = word.strip_suffix("-compressible").unwrap_or(word);
        ["", "pods", "none"].contains(&word.as_str()) || SECTIONS.iter().any(|it| it[2] == section)
    };
    let words = serde_json::from_value::<Vec<String>>(value.clone()).ok().filter(|words| {
        words.iter().all(is_known) && (words.len() == 1 || words.iter().all(|it| it != "none"))
    });
    let expected = "[none], or a list of pods, kube-reserved and system-reserved";
    keys.expect(ENFORCE, &value, expected, words).unwrap_or_default()
}

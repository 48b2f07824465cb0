//! The keys that change how requests and limits are enforced. Each needs its gate.

use std::time::Duration;

use podwright_host::MachineInfo;
use runtime_linux::Qos;

use super::{
    SECOND,
    gates::{self, Gate, Gates},
    keys::{Keys, as_text},
    unsupported::take_set,
};

const FACTOR: &str = "memoryThrottlingFactor";
const POLICY: &str = "memoryReservationPolicy";
const RESERVED: &str = "qosReserved";

pub(super) fn read(keys: &mut Keys, gates: &Gates, machine: &MachineInfo) -> Qos {
    let mut qos = Qos::default();
    if is_enabled(keys, gates, gates::CPU_PERIOD, "cpuCFSQuotaPeriod=100ms")
        && let Some(period) = keys.duration("cpuCFSQuotaPeriod", Duration::from_millis(1)..=SECOND)
    {
        qos.cpu_period = period.as_micros().try_into().unwrap_or(qos.cpu_period);
    }
    if is_enabled(keys, gates, gates::QOS_RESERVED, RESERVED) {
        for (resource, value) in keys.map(RESERVED).unwrap_or_default() {
            let percent = as_text(&value).strip_suffix('%').and_then(|it| it.parse().ok());
            let percent = percent.filter(|it| resource == "memory" && (0..=100).contains(it));
            let (key, expected) = (format!("{RESERVED}.{resource}"), "a percentage of memory");
            qos.reserved_memory_percent = keys.expect(&key, &value, expected, percent);
        }
    }
    if is_enabled(keys, gates, gates::MEMORY_QOS, "memoryThrottlingFactor=0.9") {
        let factor = keys.take(FACTOR).and_then(|value| {
            let factor = value.as_f64().filter(|it| *it > 0.0 && *it <= 1.0);
            keys.expect(FACTOR, &value, "a number above 0 and at most 1", factor)
        });
        if keys.peek(POLICY).is_some_and(|policy| policy == "None") {
            keys.problem(POLICY, "not supported, since MemoryQoS always protects requests");
        }
        if machine.cgroup_v2 {
            qos.memory_throttling_factor = factor.or(Some(0.9));
        } else {
            keys.warn("featureGates.MemoryQoS", "is ignored: it needs cgroup v2");
        }
    }
    qos
}

/// Whether the gate is on. If not, `key`, or `key=default`, is taken and warned about.
fn is_enabled(keys: &mut Keys, gates: &Gates, gate: Gate, key: &'static str) -> bool {
    if !gates.is_on(gate) {
        for key in take_set(keys, key) {
            keys.warn(key, &format!("is ignored: {}", gate.is_needed()));
        }
    }
    gates.is_on(gate)
}

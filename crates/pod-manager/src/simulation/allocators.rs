//! A made-up kind of device, and a capacity that changes while the manager runs.

use podwright_core::resources::{Amounts, peak_request};

use super::*;
use crate::{
    resources::{Allocator, Rejection, Request, ReservationId},
    runtime::ContainerSpec,
};

const DONGLE: &str = "example.com/dongle";

/// Gives each pod that asks the lowest free number. Holds it with the pod's UID.
#[derive(Default)]
struct Dongles(BTreeMap<u32, (ReservationId, String)>);

impl Allocator for Dongles {
    fn check(&self, request: &Request) -> Result<Amounts, Rejection> {
        match peak_request(request.pod, DONGLE) {
            0 | 1 => Ok(Amounts::new()),
            _ => Err(Rejection::new("TooManyDongles", "a pod may have one dongle")),
        }
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        if peak_request(pod, DONGLE) > 0 {
            let free = (0..u32::MAX).find(|number| !self.0.contains_key(number)).unwrap();
            self.0.insert(free, (id, pod.uid().into()));
        }
    }

    fn configure(&self, pod: &Pod, container: &mut ContainerSpec) {
        let held = self.0.iter().filter(|(_, (_, uid))| uid == pod.uid());
        container.command.extend(held.map(|(number, _)| format!("--dongle={number}")));
    }

    fn release(&mut self, id: ReservationId) {
        self.0.retain(|_, (holder, _)| *holder != id);
    }
}

impl Sim {
    /// The last word of the command of a new pod with these requests, or why it was rejected.
    async fn outcome(&self, name: &str, asked: Value) -> String {
        let app = asking(container("app", json!({"command": ["app"]})), asked);
        self.create(name, json!({"containers": [app]}));
        wait(5).await;
        let (state, label) = (self.runtime.state(), format!("{name}/app"));
        match state.processes.iter().find(|process| process.label == label) {
            Some(process) => process.command.last().unwrap().clone(),
            None => self.status(name).reason.unwrap(),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_kind_of_device_is_reserved_given_released_and_restored() {
    let mut sim =
        Sim::with(0, |sim| sim.wiring = Box::new(|it| it.with_allocator(Dongles::default())));
    sim.config.capacity.update(|node| node.extended = [(DONGLE.into(), 2)].into());
    let one = || json!({DONGLE: "1"});
    assert_eq!(sim.outcome("greedy", json!({DONGLE: "2"})).await, "TooManyDongles");
    assert_eq!(sim.outcome("a", one()).await, "--dongle=0");
    assert_eq!(sim.outcome("b", one()).await, "--dongle=1");
    assert_eq!(sim.outcome("c", one()).await, "OutOfexample.com/dongle");

    sim.delete("a", 1);
    wait(5).await;
    assert_eq!(sim.outcome("d", one()).await, "--dongle=0");

    sim.restart_agent().await;
    sim.config.capacity.update(|node| node.extended = [(DONGLE.into(), 3)].into());
    assert_eq!(sim.outcome("e", one()).await, "--dongle=2");
}

#[tokio::test(start_paused = true)]
async fn admission_follows_the_capacity_with_no_restart() {
    let sim = Sim::new(0);
    assert_eq!(sim.outcome("early", json!({"cpu": "3"})).await, "OutOfcpu");
    sim.config.capacity.update(|node| node.allocatable.cpu_millis = 4000);
    assert_eq!(sim.outcome("late", json!({"cpu": "3"})).await, "app");
    sim.config.capacity.update(|node| node.allocatable.cpu_millis = 2000);
    assert_eq!(sim.outcome("last", json!({"cpu": "1"})).await, "OutOfcpu");
    assert_eq!(sim.phase("late"), "Running");
}

//! One try at preparing a pod's claims, or at unpreparing them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use futures_util::{
    FutureExt,
    future::{join_all, try_join_all},
};
use k8s_openapi::api::core::v1::Pod;
use podwright_core::{pod::PodExt, sync::lock};
use podwright_plugins::dra::{ClaimRef, Driver, Drivers};

use super::{
    api::{AllocatedDevice, ApiFailure, ResourceApi, ResourceClaim},
    error::ClaimError,
    ledger::{Entry, Ledger},
    pod_claims::{self, PodClaim},
    turn::Turn,
};
use crate::allocator::ReservationId;

pub(super) struct Manager {
    pub(super) ledger: Ledger,
    pub(super) api: Box<dyn ResourceApi>,
    pub(super) drivers: Drivers,
    /// The UIDs of the pods with claims that have neither stopped nor left their source.
    pub(super) active: Mutex<BTreeMap<ReservationId, String>>,
    /// The pods that the runtime had when the agent began, by UID, until they are released. Their
    /// claims have been prepared, whatever the checkpoint says.
    pub(super) inherited: Mutex<BTreeMap<String, Inherited>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Inherited {
    /// So the machine has not been rebooted since its claims were prepared.
    Running,
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Prepare,
    Unprepare,
}

/// A claim that the pod may use.
struct Granted {
    claim: ClaimRef,
    object: ResourceClaim,
}

impl Granted {
    fn devices(&self) -> &[AllocatedDevice] {
        self.object.devices().unwrap_or_default()
    }
}

impl Manager {
    pub(super) async fn prepare(&self, pod: &Pod) -> Result<(), ClaimError> {
        let (uid, claims) = (pod.uid(), pod_claims::all(pod)?);
        let is_running = lock(&self.inherited).get(uid) == Some(&Inherited::Running);
        let is_complete =
            |it: &PodClaim| self.ledger.read(uid, it.name, Entry::is_complete) == Some(true);
        if is_running && claims.iter().all(is_complete) {
            return Ok(self.ledger.save().await?);
        }

        // Nothing is recorded until all is in order. A pod whose driver is never installed can
        // then be deleted without it.
        let granted = try_join_all(claims.into_iter().map(|it| self.fetch(pod, it))).await?;
        for granted in &granted {
            granted.devices().iter().try_for_each(|it| self.driver(&it.driver).map(drop))?;
            if !is_running {
                self.require_handed_over(granted)?;
            }
        }
        granted.iter().try_for_each(|it| self.join(uid, it))?;
        self.ledger.save().await?;
        // Claim by claim, so that a driver that hangs holds up no pod that shares only another.
        let outcomes = join_all(granted.iter().map(|it| self.prepare_claim(uid, &it.claim))).await;
        self.ledger.save().await?;
        outcomes.into_iter().collect()
    }

    pub(super) async fn unprepare(&self, pod: &Pod) -> Result<(), ClaimError> {
        let uid = pod.uid();
        self.recover(pod).await?;
        lock(&self.inherited).remove(uid);
        let claims =
            self.ledger.collect(|it| it.info.pods.contains(uid).then(|| it.info.claim.clone()));
        let outcomes = join_all(claims.iter().map(|it| self.unprepare_claim(uid, it))).await;
        self.ledger.save().await?;
        outcomes.into_iter().collect()
    }

    /// Records the claims that a lost checkpoint held for a pod which has not been reported finished.
    async fn recover(&self, pod: &Pod) -> Result<(), ClaimError> {
        let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
        let is_inherited = lock(&self.inherited).contains_key(pod.uid());
        if !is_inherited || matches!(phase, Some("Succeeded" | "Failed")) {
            return Ok(());
        }
        for claim in pod_claims::all(pod).unwrap_or_default() {
            if self.ledger.read(pod.uid(), claim.name, |_| ()).is_none() {
                let joined = self.fetch(pod, claim).await.and_then(|it| self.join(pod.uid(), &it));
                // After any other answer, the claim is no longer this pod's to unprepare.
                if let Err(unknown @ ClaimError::Fetch(_, ApiFailure::Unknown(_))) = joined {
                    return Err(unknown);
                }
            }
        }
        Ok(())
    }

    async fn fetch(&self, pod: &Pod, wanted: PodClaim<'_>) -> Result<Granted, ClaimError> {
        let (namespace, name) = (pod.namespace().to_owned(), wanted.name.to_owned());
        let object = self.api.claim(&namespace, &name).await;
        let object = object.map_err(|error| ClaimError::Fetch(name.clone(), error))?;
        wanted.check(pod, &object)?;
        Ok(Granted { claim: ClaimRef { namespace, name, uid: object.uid().into() }, object })
    }

    fn driver(&self, name: &str) -> Result<Arc<Driver>, ClaimError> {
        self.drivers.get(name).ok_or_else(|| ClaimError::NotRegistered(name.into()))
    }

    /// When a pod is deleted by force, the scheduler gives its devices away while it still runs.
    fn require_handed_over(&self, granted: &Granted) -> Result<(), ClaimError> {
        let active = lock(&self.active);
        let is_left_over = |entry: &Entry| {
            entry.info.claim != granted.claim
                && !active.values().any(|pod| entry.info.pods.contains(pod))
        };
        let held_by = |entry: &Entry| {
            let is_held = |wanted: &&AllocatedDevice| {
                entry.devices().any(|(driver, it)| {
                    (driver, &it.pool_name, &it.device_name)
                        == (&*wanted.driver, &wanted.pool, &wanted.device)
                })
            };
            granted.devices().iter().filter(|it| it.is_exclusive()).find(is_held)
        };
        match self.ledger.collect(|it| is_left_over(it).then(|| held_by(it)).flatten()).pop() {
            Some(it) => {
                Err(ClaimError::DeviceInUse(format!("{}/{}/{}", it.driver, it.pool, it.device)))
            }
            None => Ok(()),
        }
    }

    /// Inherited pods join along with it, lest a lost checkpoint make this one seem the last.
    fn join(&self, pod: &str, granted: &Granted) -> Result<(), ClaimError> {
        let inherited = lock(&self.inherited);
        let consumers = granted.object.reserved_for().iter().map(|it| &*it.uid);
        let pods = consumers.filter(|uid| inherited.contains_key(*uid)).chain([pod]);
        self.ledger.join(&granted.claim, granted.devices(), pods.map(String::from))
    }

    async fn prepare_claim(&self, pod: &str, claim: &ClaimRef) -> Result<(), ClaimError> {
        let mut turn = self.turn(pod, claim).await?;
        let due = self.ledger.read(pod, &claim.name, |entry| {
            let drivers = entry.info.devices.keys();
            drivers.filter(|it| !entry.prepared_by.contains(*it)).cloned().collect()
        });
        self.call(&mut turn, Call::Prepare, claim, due.unwrap_or_default()).await
    }

    /// The last pod stays in the entry until all drivers have answered, so a crash loses nothing.
    async fn unprepare_claim(&self, pod: &str, claim: &ClaimRef) -> Result<(), ClaimError> {
        let (mut turn, mut due) = (self.turn(pod, claim).await?, Vec::new());
        self.ledger.edit(claim, |entry| {
            if entry.info.pods.len() == 1 {
                entry.prepared_by.clear();
                due.extend(entry.info.devices.keys().cloned());
            }
        });
        self.call(&mut turn, Call::Unprepare, claim, due).await?;
        self.ledger.edit(claim, |entry| entry.info.pods.retain(|it| it != pod));
        Ok(())
    }

    async fn turn(&self, pod: &str, claim: &ClaimRef) -> Result<Turn, ClaimError> {
        let turns = self.ledger.read(pod, &claim.name, |entry| entry.turns.clone());
        Ok(turns.ok_or_else(|| ClaimError::NotPrepared(claim.name.clone()))?.take().await)
    }

    /// Calls the drivers all at once, and records what each has prepared.
    async fn call(
        &self,
        turn: &mut Turn,
        call: Call,
        claim: &ClaimRef,
        drivers: Vec<String>,
    ) -> Result<(), ClaimError> {
        let mut calls = Vec::new();
        for name in drivers {
            let (driver, claim) = (self.driver(&name)?, claim.clone());
            calls.push(async move {
                let answer = match call {
                    Call::Prepare => driver.prepare(&claim).await,
                    Call::Unprepare => driver.unprepare(&claim).await.map(|()| Vec::new()),
                };
                (name, answer)
            });
        }
        let mut outcome = Ok(());
        for (driver, answer) in turn.call(join_all(calls).boxed()).await {
            match answer {
                Ok(devices) if call == Call::Prepare => self.ledger.edit(claim, |entry| {
                    entry.info.devices.insert(driver.clone(), devices);
                    entry.prepared_by.insert(driver);
                }),
                Ok(_) => {}
                Err(source) => {
                    outcome = Err(ClaimError::Driver { driver, claim: claim.name.clone(), source });
                }
            }
        }
        outcome
    }
}

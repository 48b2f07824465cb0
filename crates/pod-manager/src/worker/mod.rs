//! One task for each pod: look, plan, act, and wait for a reason to look again.

mod allocation;
mod device_health;
mod disruption_file;
mod refusal;
mod reporter;
mod start_permit;
pub(crate) mod status_file;
mod timing;

use std::{panic, path::PathBuf, sync::Arc};

use allocation::PendingResize;
pub(crate) use allocation::as_allocated;
use device_health::DeviceHealth;
use k8s_openapi::api::core::v1::Pod;
use pod_source::{PodEntry, Source};
use podwright_core::{
    containers,
    names::is_file_name,
    pod::{PodExt, text},
};
pub(crate) use refusal::{refusal, without_ephemeral_containers};
use reporter::{Progress, Reporter};
use start_permit::StartPermit;
use status_file::StatusFile;
use timing::Timing;
use tokio::{sync::watch, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, debug_span};

use crate::{
    PodSnapshot,
    actions::{has_post_started, perform},
    admission::Reservation,
    context::{ActivePodGuard, PodContext},
    env,
    eviction_manager::has_storage_limits,
    files,
    plan::{self, Action, History, Host, Notice, Outcome, Stage},
    runtime::{Observed, Run},
    termination::termination_message,
    time::{Now, RUNTIME_BACKOFF, until},
};

/// What the manager tells a worker.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub(crate) entry: PodEntry,
    /// The pod has left its source.
    pub(crate) removed: bool,
    /// Counts the times that a relist disagreed with what the worker had observed.
    pub(crate) doubts: u32,
    /// Counts the changes of the node that its volumes or environments depend on.
    pub(crate) node_changes: u32,
    /// Counts the shutdowns that have been cancelled.
    pub(crate) cancelled_shutdowns: u32,
}

impl Assignment {
    pub(crate) fn new(entry: PodEntry, removed: bool) -> Self {
        Self { entry, removed, doubts: 0, node_changes: 0, cancelled_shutdowns: 0 }
    }
}

/// How a pod comes to a worker.
pub(crate) enum Arrival {
    /// Nothing of it is on the node.
    New,
    /// An earlier agent had it. Unless it is over, it keeps its share of the node.
    Adopted(Option<Reservation>),
}

/// Why a worker has returned.
#[derive(PartialEq, Eq)]
pub(crate) enum End {
    /// The pod has left its source, and nothing of it is left on the node.
    Gone,
    /// A static pod was stopped for a shutdown that did not come. Another worker is to adopt it.
    StartAgain,
}

struct Finished {
    action: Action,
    outcome: Outcome,
    reservation: Option<Reservation>,
}

pub(crate) struct Worker {
    context: Arc<PodContext>,
    assignments: watch::Receiver<Assignment>,
    assignment: Assignment,
    /// The assigned pod, at the size that it has been granted. All plans are made for this one.
    allocated: Arc<Pod>,
    pending_resize: Option<Box<PendingResize>>,
    observed: Arc<Observed>,
    /// When to read the runtime. No plan is made while this is set: unknown is not empty.
    look_at: Option<Instant>,
    failed_looks: u32,
    history: History,
    reporter: Reporter,
    device_health: DeviceHealth,
    /// For a pod whose source keeps no status.
    status_file: Option<Box<StatusFile>>,
    /// The pod is adopted, and has not been looked at yet.
    is_resuming: bool,
    /// The pod comes from an offline copy. Its status could undo an end that only the API server
    /// knows of, so none is reported until that has listed the pod.
    is_restored: bool,
    reservation: Option<Reservation>,
    /// From the pod's admission until it is released.
    active: Option<ActivePodGuard>,
    is_disruption_saved: bool,
    starts_again: bool,
    start_permit: StartPermit,
    timing: Timing,
    tasks: JoinSet<Finished>,
    under_way: Vec<UnderWay>,
}

struct UnderWay {
    action: Action,
    abandon: CancellationToken,
    /// It may have read a ConfigMap or Secret that has changed since.
    is_outdated: bool,
}

impl Worker {
    pub(crate) fn new(
        context: Arc<PodContext>,
        mut assignments: watch::Receiver<Assignment>,
        arrival: Arrival,
    ) -> Self {
        let (assignment, now) = (assignments.borrow_and_update().clone(), Now::read());
        let mut history = History::new(&assignment.entry, now);
        let (look_at, reservation) = match arrival {
            Arrival::New => (None, None),
            Arrival::Adopted(reservation) => (Some(now.instant), reservation),
        };
        history.admitted = reservation.is_some();
        history.eviction_overwrites_grace = context.node.config.eviction.overwrites_grace;
        history.prepared = !context.node.allocators.prepares(&assignment.entry);
        history.removed = assignment.removed;
        let uid = assignment.entry.uid();
        let status_file = (context.source != Source::Api && is_file_name(uid))
            .then(|| Box::new(StatusFile::new(context.node.config.pod_dir(uid))));
        Self {
            reporter: Reporter::new(history.status.clone()),
            device_health: DeviceHealth::new(&context, &assignment.entry, look_at.is_some()),
            status_file,
            is_resuming: look_at.is_some(),
            is_restored: context.source == Source::Api && context.node.cluster.is_offline(),
            active: reservation.is_some().then(|| ActivePodGuard::begin(&context)),
            is_disruption_saved: false,
            starts_again: false,
            start_permit: StartPermit::default(),
            timing: Timing::new(look_at.is_none()),
            context,
            assignments,
            allocated: assignment.entry.pod.clone(),
            pending_resize: None,
            assignment,
            observed: Arc::default(),
            look_at,
            failed_looks: 0,
            history,
            reservation,
            tasks: JoinSet::new(),
            under_way: Vec::new(),
        }
    }

    pub(crate) async fn run(mut self) -> End {
        if self.is_resuming {
            self.adopt_size();
        }
        Box::pin(self.check_support()).await;
        if self.reservation.is_some() {
            env::subscribe(&self.assignment.entry, &self.context.references);
        }
        loop {
            // The steps are boxed, so that an idle pod does not hold their memory.
            if self.look_at.is_some_and(|time| time <= Instant::now()) {
                Box::pin(self.look()).await;
            }
            let wake_at = match self.look_at {
                Some(retry_at) => Some(retry_at),
                None => match Box::pin(self.step()).await {
                    (Stage::Gone, _) => return End::Gone,
                    (Stage::Released, _) if self.starts_again && !self.history.removed => {
                        return End::StartAgain;
                    }
                    (_, wake_at) => wake_at,
                },
            };
            tokio::select! {
                Some(joined) = self.tasks.join_next() => self.finish(joined),
                Ok(()) = self.assignments.changed() => Box::pin(self.reassign()).await,
                () = self.context.references.changed() => self.inputs_changed(),
                Some(()) = StatusFile::written(self.status_file.as_deref_mut()) => {}
                Some(disruption) = ActivePodGuard::disrupted(self.active.as_mut()) => self.history.disrupt(disruption),
                () = self.start_permit.changed() => {}
                () = self.device_health.changed() => {}
                Some(()) = PendingResize::changed(self.pending_resize.as_deref_mut()) => {}
                () = until(wake_at) => {}
            }
            self.timing.woke();
            while let Some(joined) = self.tasks.try_join_next() {
                self.finish(joined);
            }
        }
    }

    async fn look(&mut self) {
        // A look that hangs must keep no other pod from starting.
        self.start_permit.give_up();
        let pod = self.assignment.entry.pod.clone();
        let observed = match self.context.node.runtime.observe(pod.uid(), &self.observed).await {
            Ok(observed) => observed,
            Err(error) => {
                let message =
                    format!("cannot read a pod from the runtime; will try again: {error}");
                self.context.log_trouble(None, "FailedSync", &message);
                self.failed_looks = self.failed_looks.saturating_add(1);
                self.look_at = Some(Instant::now() + RUNTIME_BACKOFF.after(self.failed_looks));
                return;
            }
        };
        (self.look_at, self.failed_looks) = (None, 0);
        let is_resuming = std::mem::take(&mut self.is_resuming);
        if is_resuming
            && let Some(pod_dir) = self.disruption_dir()
            && let Some(disruption) =
                disruption_file::recall(&pod_dir, &self.context, &observed).await
        {
            self.history.disrupt(disruption);
        }
        if is_resuming
            && let Some(file) = &mut self.status_file
            && let Some(status) = file.load().await
        {
            self.history.resume(status, &observed, Now::read());
        }
        self.history.record_observation(&pod, &observed, Now::read());
        for run in &observed.runs {
            if is_resuming
                && self.history.awaits_post_start(&run.id)
                && has_post_started(&self.context, run).await
            {
                self.history.post_start_succeeded(&run.id);
            }
            let has_changed = self.observed.run(&run.id).is_none_or(|it| it.state != run.state);
            if has_changed && !is_resuming && !self.history.is_stopping(&run.id) {
                self.context.log_exit(run);
            }
            if run.exit().is_some() && self.history.lacks_termination_message(&run.id) {
                let message = self.termination_message(run).await;
                self.history.set_termination_message(&run.id, message);
            }
        }
        self.observed = Arc::new(observed);
    }

    async fn termination_message(&self, run: &Run) -> String {
        let container = containers::find(&self.assignment.entry, &run.name);
        let falls_back = container
            .is_some_and(|(_, it)| text(&it.termination_message_policy) == "FallbackToLogsOnError");
        let log = (falls_back && run.exit().is_some_and(|exit| exit.code != 0))
            .then(|| run.log_path.clone());
        let file = run.termination_log.clone();
        let read = files::blocking(move || termination_message(file, log)).await;
        read.unwrap_or_else(|error| format!("Error on reading termination log {error}"))
    }

    /// A static pod gets another chance, so why it was disrupted is not kept.
    fn disruption_dir(&self) -> Option<PathBuf> {
        let uid = self.assignment.entry.uid();
        (self.context.source == Source::Api && self.reservation.is_some() && is_file_name(uid))
            .then(|| self.context.node.config.pod_dir(uid))
    }

    async fn step(&mut self) -> (Stage, Option<Instant>) {
        if let Some(disruption) = self.history.disruption()
            && !std::mem::replace(&mut self.is_disruption_saved, true)
            && let Some(pod_dir) = self.disruption_dir()
        {
            disruption_file::save(&pod_dir, disruption).await;
        }
        let allocate_at = self.allocate().await;
        if self.history.follow_resize(&self.allocated, &self.observed) {
            self.save_sizes().await;
        }
        let (pod, now, node) = (self.allocated.clone(), Now::read(), &self.context.node);
        let mut notices = self.history.advance(&pod, &self.observed, now);
        let runtime_name = node.runtime_status.borrow().name.clone();
        let ips = node.config.node_ips.borrow().clone();
        let watches_storage =
            node.config.eviction.enforces_storage_limits && has_storage_limits(&pod);
        let host = Host {
            config: &node.config,
            ips: &ips,
            watches_storage,
            can_resize: self.can_resize(),
            runtime_name: &runtime_name,
        };
        let mut plan = plan::plan(&pod, &self.observed, &self.history, &host, now);
        self.history.follow(&plan);
        self.device_health.show(&self.context, &pod, &self.history.status, &mut plan.status);

        if plan.status != *self.history.status {
            notices.extend(plan::back_off_notices(&pod, &self.history.status, &plan.status));
            if !self.history.is_over() {
                notices.extend(plan::resize::notices(&pod, &self.history.status, &plan.status));
            }
            let is_final = |status| plan::final_phase(&pod, status).is_some();
            if is_final(&plan.status) && !is_final(&self.history.status) {
                self.context.log_end(&pod, &plan.status, self.history.removed);
            }
            self.history.status = Arc::new(plan.status);
        }
        if let Some(file) = &mut self.status_file {
            file.keep(self.history.status_to_keep(&self.observed));
        }
        if plan.stage >= Stage::Stopped || self.history.removed {
            // Before anyone hears of it, so that the pod that takes its place finds the room.
            self.pending_resize = None;
            if self.reservation.take().is_some() {
                self.active.iter().for_each(ActivePodGuard::free_share);
            }
        }
        if plan.stage >= Stage::Stopped && self.history.removed {
            self.context.retired.cancel();
        }
        let snapshot = PodSnapshot {
            pod,
            status: self.history.status.clone(),
            observed: self.observed.clone(),
            ..self.context.snapshot()
        };
        self.context.snapshots.send_replace(snapshot.clone());

        let actions = self.permitted(plan.actions);
        self.carry_out(actions);
        let is_busy = self.start_permit.is_queued()
            || self.under_way.iter().any(|it| it.action.should_end_soon().is_some());
        self.timing.planned(&self.context.node.config.metrics, &self.history.status, is_busy);
        for Notice { container, severity, reason, message, is_trouble } in notices {
            if is_trouble {
                self.context.log_trouble(container.as_deref(), reason, &message);
            }
            self.context.event(container.as_deref(), severity, reason, message).await;
        }
        let progress =
            Progress { history: &self.history, stage: plan.stage, permit: &self.start_permit };
        let report_at = match self.is_restored {
            true => None,
            false => {
                self.reporter.report(&self.context.node, snapshot, progress, now.instant).await
            }
        };
        // After the report, so that a shutdown does not go on before the last status is on its way.
        self.active.take_if(|_| plan.stage >= Stage::Released);
        (plan.stage, plan.wake_at.into_iter().chain(report_at).chain(allocate_at).min())
    }

    fn carry_out(&mut self, wanted: Vec<Action>) {
        for unwanted in self.under_way.iter().filter(|it| !wanted.contains(&it.action)) {
            unwanted.abandon.cancel();
        }
        for action in wanted {
            if self.history.busy.contains(&action) {
                continue;
            }
            let span = debug_span!("action", ?action);
            let (context, abandon) = (self.context.clone(), CancellationToken::new());
            self.history.began(action.clone());
            self.under_way.push(UnderWay {
                action: action.clone(),
                abandon: abandon.clone(),
                is_outdated: false,
            });
            let work = async move {
                debug!("beginning");
                let (outcome, reservation) = perform(&context, &action, &abandon).await;
                debug!(?outcome, "ended");
                Finished { action, outcome, reservation }
            };
            self.tasks.spawn(work.instrument(span));
        }
    }

    fn finish(&mut self, joined: Result<Finished, tokio::task::JoinError>) {
        let Finished { action, outcome, reservation } = match joined {
            Ok(finished) => finished,
            Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            Err(_shutting_down) => return,
        };
        let now = Instant::now();
        let index = self.under_way.iter().position(|it| it.action == action);
        let was_outdated = index.is_some_and(|index| self.under_way.swap_remove(index).is_outdated);
        let retries_at_once = was_outdated && matches!(outcome, Outcome::Failed(_));
        if action.concerns_runtime()
            && (action.is_start() || !matches!(outcome, Outcome::Abandoned))
        {
            self.look_at.get_or_insert(now);
        }
        if reservation.is_some() {
            self.context.log_start();
            self.reservation = reservation;
            self.active.get_or_insert_with(|| ActivePodGuard::begin(&self.context));
        }
        self.history.ended(action, outcome, now);
        if retries_at_once {
            self.history.inputs_changed(now);
        }
    }

    async fn reassign(&mut self) {
        let new = self.assignments.borrow_and_update().clone();
        let old = std::mem::replace(&mut self.assignment, new.clone());
        self.history.removed = new.removed;
        let was_restored = self.is_restored;
        self.is_restored &= !new.removed && Arc::ptr_eq(&old.entry.pod, &new.entry.pod);
        if old.doubts != new.doubts {
            self.look_at.get_or_insert_with(Instant::now);
        }
        if old.cancelled_shutdowns != new.cancelled_shutdowns {
            self.cancel_shutdown().await;
        }
        let (before, after) = (&old.entry.metadata, &new.entry.metadata);
        if (before.generation, &before.labels, &before.annotations)
            != (after.generation, &after.labels, &after.annotations)
        {
            self.timing.updated();
        }
        if old.node_changes != new.node_changes
            || before.labels != after.labels
            || before.annotations != after.annotations
        {
            self.inputs_changed();
        }
        if old.entry.spec != new.entry.spec || old.entry.unknown_fields != new.entry.unknown_fields
        {
            // A new ephemeral container may mount a volume that nothing used before.
            self.inputs_changed();
            self.check_support().await;
        }
        if old.entry.status != new.entry.status {
            let shown = plan::owned_part(&new.entry);
            // To any other pod, it may be the echo of a shutdown that has been cancelled since.
            if was_restored {
                self.history.heed(&shown);
            }
            self.reporter.source_shows(&shown);
        }
    }

    async fn cancel_shutdown(&mut self) {
        if !self.history.cancel_shutdown(&self.assignment.entry) {
            self.starts_again =
                self.context.source != Source::Api && self.history.is_lost_to_shutdown();
            return;
        }
        // The old one holds the order to stop, and must go first.
        self.active = None;
        self.active = Some(ActivePodGuard::begin(&self.context));
        self.is_disruption_saved = false;
        // A sync of its volumes may have been abandoned.
        self.inputs_changed();
        if let Some(pod_dir) = self.disruption_dir()
            && let Err(error) = disruption_file::remove(&pod_dir).await
        {
            self.context.log_trouble(None, "FailedCleanup", &error.to_string());
        }
    }

    fn inputs_changed(&mut self) {
        self.history.inputs_changed(Instant::now());
        self.under_way.iter_mut().for_each(|it| it.is_outdated = true);
    }
}

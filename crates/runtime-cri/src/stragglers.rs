//! Kills what a command leaves behind at its time limit.
//!
//! containerd kills only the command. While a child of it holds the output, the call has no
//! answer, so a probe would fail minutes late, and each try would leave a child.
//!
//! CRI gives no PID for a command. But containerd keeps a PID file in the container's bundle for
//! each command, whoever asked for it, from its start to the end of its call. So one of the files
//! written since our call began is ours, and it is known once every other one is ruled out.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::{Duration, SystemTime},
};

use podwright_core::sync::lock;
use podwright_host::process::{Process, is_in_container};
use rustix::{
    process::{Pid, Signal, kill_process_group},
    time::{ClockId, clock_gettime},
};
use tokio::{
    sync::{Mutex as AsyncMutex, OnceCell},
    task::spawn_blocking,
    time::{Instant, sleep},
};

/// The end of the name of containerd's folder of bundles.
const BUNDLES: &str = "/io.containerd.runtime.v2.task/k8s.io/";

/// How containerd says that it has killed a command.
const KILLED: &str = " exceeded: context deadline exceeded";

/// A runtime that has answered for this long has started the commands that it was asked for.
const START_TIME: Duration = Duration::from_secs(1);

/// A first process that reaps no orphans would gain a zombie with every try. Past this many,
/// children that hold up the call are left alive, so that tries become rare.
const MAX_ZOMBIES: usize = 16;

#[derive(Default)]
pub(crate) struct Stragglers {
    /// `None` for another runtime, or where containerd's mounts cannot be seen.
    bundles: OnceCell<Option<PathBuf>>,
    /// A container's commands start in turn, or two probes that hang could not be told apart.
    turns: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

impl Stragglers {
    /// Waits for the turn to start a command. The future holds that turn until the command has
    /// started.
    pub(crate) async fn prepare(
        &self,
        container: &str,
        limit: Duration,
    ) -> (Option<Search>, impl Future<Output = ()> + use<>) {
        let id = container.to_owned();
        let find = async || spawn_blocking(move || find_bundles(&id)).await.ok().flatten();
        let mut turn = None;
        if let Some(bundles) = self.bundles.get_or_init(find).await {
            let guard = self.turn(container).lock_owned().await;
            turn = Some((PidFiles::from_now_on(bundles.join(container)), guard));
        }
        let search = turn.as_ref().map(|(files, _)| Search::new(container, files.clone(), limit));
        let started = async move {
            let Some((files, _guard)) = turn else { return };
            for _ in 0..10 {
                sleep(START_TIME / 5).await;
                if !files.read().await.is_empty() {
                    break;
                }
            }
        };
        (search, started)
    }

    fn turn(&self, container: &str) -> Arc<AsyncMutex<()>> {
        let mut turns = lock(&self.turns);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(container).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(container.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

/// Each bundle has its container's root mounted in it.
fn find_bundles(container: &str) -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(1)?.split_once(BUNDLES));
    let (state, _) = points.max_by_key(|(_, bundle)| bundle.starts_with(container))?;
    Some(format!("{state}{BUNDLES}").into())
}

/// The PID files that are written in a bundle from some time on.
#[derive(Clone)]
struct PidFiles {
    bundle: PathBuf,
    since: SystemTime,
}

impl PidFiles {
    fn from_now_on(bundle: PathBuf) -> Self {
        // The clock by which files are stamped.
        let now = Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default();
        Self { bundle, since: SystemTime::UNIX_EPOCH + now }
    }

    /// When each command started, by its PID.
    async fn read(&self) -> BTreeMap<i32, SystemTime> {
        let Self { bundle, since } = self.clone();
        let read = move |path: &Path| {
            path.extension().filter(|it| *it == "pid" && !path.ends_with("init.pid"))?;
            let written = path.metadata().ok()?.modified().ok().filter(|time| *time >= since)?;
            Some((fs::read_to_string(path).ok()?.trim().parse().ok()?, written))
        };
        let entries = move || fs::read_dir(bundle).into_iter().flatten().flatten();
        let list = move || entries().filter_map(|entry| read(&entry.path())).collect();
        spawn_blocking(list).await.unwrap_or_default()
    }
}

/// The search for one call's command.
pub(crate) struct Search {
    container: String,
    files: PidFiles,
    limit: Duration,
    seen: BTreeMap<i32, Command>,
    last_look: Instant,
    /// Whether a command could have run for the whole limit between two looks.
    may_have_missed: bool,
    /// The only command that was left at the last look. It is ours if the call is still open.
    last_one_left: Option<i32>,
    has_killed: bool,
}

struct Command {
    started: SystemTime,
    /// Whether its call is still open.
    is_open: bool,
    ended_in_time: bool,
}

impl Command {
    fn is_overdue(&self, limit: Duration) -> bool {
        !self.ended_in_time && self.started.elapsed().is_ok_and(|age| age >= limit)
    }
}

impl Search {
    fn new(container: &str, files: PidFiles, limit: Duration) -> Self {
        Self {
            container: container.to_owned(),
            files,
            limit,
            seen: BTreeMap::new(),
            last_look: Instant::now(),
            may_have_missed: false,
            last_one_left: None,
            has_killed: false,
        }
    }

    /// The call is open, and the runtime has answered other calls for `steady`.
    pub(crate) async fn look(&mut self, steady: Duration) {
        if self.has_killed {
            return;
        }
        if let Some(leader) = self.last_one_left.filter(|pid| !Process::is_running(*pid)) {
            self.has_killed = true;
            return self.kill_session(leader, MAX_ZOMBIES).await;
        }
        self.update().await;
        let open = only(self.seen.iter().filter(|(_, command)| command.is_open));
        let ours =
            open.filter(|(_, command)| steady >= START_TIME && command.is_overdue(self.limit));
        self.last_one_left = ours.map(|(pid, _)| *pid);
    }

    /// The call has timed out, with this message.
    pub(crate) async fn conclude(&mut self, message: &str) {
        self.update().await;
        let closed = self.seen.iter().filter(|(_, it)| !it.is_open && it.is_overdue(self.limit));
        if let Some((leader, _)) = only(closed)
            && message.contains(KILLED)
            && !self.may_have_missed
        {
            self.kill_session(*leader, usize::MAX).await;
        }
    }

    async fn update(&mut self) {
        let open = self.files.read().await;
        self.may_have_missed |= self.last_look.elapsed() >= self.limit;
        self.last_look = Instant::now();
        for (&pid, &started) in &open {
            self.seen.entry(pid).or_insert(Command {
                started,
                is_open: true,
                ended_in_time: false,
            });
        }
        for (pid, command) in self.seen.iter_mut().filter(|(_, command)| command.is_open) {
            command.is_open = open.contains_key(pid);
            command.ended_in_time |= !Process::is_running(*pid) && !command.is_overdue(self.limit);
        }
    }

    /// Each command leads a session. While that has a member, no other can have its number.
    async fn kill_session(&self, leader: i32, max_zombies: usize) {
        let container = self.container.clone();
        let kill = move || {
            let (zombies, mut members): (Vec<_>, Vec<_>) =
                Process::all().partition(|it| it.is_zombie);
            members.retain(|it| it.session == leader && is_in_container(it.pid, &container));
            let is_reaper = |pid| members.iter().any(|member| member.parent == pid);
            if zombies.iter().filter(|it| is_reaper(it.parent)).count() < max_zombies {
                for group in members.iter().filter_map(|it| Pid::from_raw(it.group)) {
                    let _gone_or_not_allowed = kill_process_group(group, Signal::KILL);
                }
            }
        };
        let _cancelled_at_exit = spawn_blocking(kill).await;
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

//! The work queue alone.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use futures_util::FutureExt;
use resource_watch::{Retry, Work, WorkQueue};
use tokio::time::{Instant, sleep, timeout};

use crate::for_seeds;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn keys_keep_the_order_of_their_first_arrival() {
    let queue = WorkQueue::new();
    "cabcab".chars().for_each(|key| queue.add(key));
    for key in "cab".chars() {
        let work = queue.next().await;
        assert_eq!(*work.key(), key);
        work.succeed();
    }
    assert!(timeout(3600 * SECOND, queue.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_back_off_doubles_to_its_limit_and_a_success_resets_it() {
    let queue = WorkQueue::with_retry(Retry::default().backoff(SECOND, 8 * SECOND));
    for _ in 0..2 {
        queue.add("a");
        let mut work = queue.next().await;
        for (failures, seconds) in (0..).zip([1, 2, 4].into_iter().chain([8; 100])) {
            assert_eq!(work.failures(), failures);
            let (failed, least) = (Instant::now(), seconds * SECOND);
            drop(work);
            work = queue.next().await;
            assert!((least..least.mul_f64(1.26)).contains(&failed.elapsed()), "{failures}");
        }
        work.succeed();
    }
}

#[tokio::test(start_paused = true)]
async fn retries_keep_to_the_overall_rate_and_changes_overtake_them() {
    let queue = WorkQueue::with_retry(Retry::default().backoff(SECOND, SECOND).rate(10, 50));
    for key in 0..1000 {
        queue.add(key);
        drop(queue.next().await);
    }
    sleep(60 * SECOND).await;
    let start = Instant::now();
    for retries in 1..=150_u32 {
        drop(queue.next().await);
        assert_eq!(start.elapsed(), SECOND / 10 * retries.saturating_sub(50));
    }
    for key in [999, 5000] {
        queue.add(key);
        assert_eq!(*queue.next().now_or_never().unwrap().key(), key);
    }
}

#[tokio::test(start_paused = true)]
async fn the_earliest_delay_counts_and_none_is_too_long() {
    let (queue, start) = (WorkQueue::new(), Instant::now());
    for delay in [Duration::MAX, 5 * SECOND, 9 * SECOND] {
        queue.add_after("a", delay);
    }
    let work = queue.next().await;
    queue.add_after("a", 2 * SECOND);
    work.succeed();
    queue.next().await.succeed();
    assert_eq!((start.elapsed(), queue.stats().waiting), (7 * SECOND, 0));
}

#[tokio::test(start_paused = true)]
async fn run_uses_all_of_its_workers_and_no_more() {
    let queue = WorkQueue::new();
    (0..10).for_each(|key| queue.add(key));
    let slow = queue.run("slow", 3, |_| sleep(10 * SECOND).map(Ok::<_, String>));
    assert!(timeout(25 * SECOND, slow).await.is_err());
    let stats = queue.stats();
    assert_eq!((stats.succeeded, stats.failed, stats.waiting), (6, 3, 4), "3 were abandoned");
}

#[tokio::test]
async fn a_handler_that_never_waits_does_not_keep_the_thread() {
    let (queue, runs) = (WorkQueue::new(), AtomicUsize::new(0));
    queue.add(0);
    let busy = queue.run("busy", 1, async |key| {
        if runs.fetch_add(1, SeqCst) < 1000 {
            queue.add(key);
        }
        Ok::<_, String>(())
    });
    assert!(busy.now_or_never().is_none());
    assert!(runs.load(SeqCst) <= 1);
}

/// What the queue owes one key.
#[derive(Default)]
struct Debt {
    added: bool,
    failures: u32,
    /// The earliest time for a retry.
    retry: Option<Instant>,
}

#[test]
fn random_histories_keep_the_guarantees() {
    const BURST: u32 = 3;
    for_seeds(0..200, async |mut random| {
        let retry = Retry::default().backoff(SECOND, 8 * SECOND).rate(1, BURST);
        let queue = WorkQueue::with_retry(retry);
        let (mut debts, mut running) = (BTreeMap::<u8, Debt>::new(), Vec::<Work<u8>>::new());
        let mut retries = Vec::new();
        for step in 0..1000 {
            // In the end nothing is added and nothing fails, so all that is owed must come.
            let calm = step >= 400;
            match random.u8(0..5) {
                0 if !calm => {
                    let key = random.u8(0..12);
                    queue.add(key);
                    debts.entry(key).or_default().added = true;
                }
                1 if !running.is_empty() => {
                    let work = running.swap_remove(random.usize(..running.len()));
                    let debt = debts.entry(*work.key()).or_default();
                    if calm || random.u8(0..4) == 0 {
                        debt.failures = 0;
                        work.succeed();
                    } else {
                        debt.retry = Some(Instant::now() + SECOND * (1 << debt.failures.min(3)));
                        debt.failures += 1;
                    }
                }
                2 => {
                    sleep(Duration::from_millis(random.u64(0..if calm { 3000 } else { 300 }))).await
                }
                _ => {
                    let is_free = |key: &u8| running.iter().all(|work| work.key() != key);
                    let Some(work) = queue.next().now_or_never() else {
                        assert!(!debts.iter().any(|(key, debt)| debt.added && is_free(key)));
                        continue;
                    };
                    assert!(is_free(work.key()), "a key runs twice at once");
                    let debt = debts.entry(*work.key()).or_default();
                    assert_eq!(work.failures(), debt.failures);
                    if !debt.added {
                        assert!(debt.retry.expect("a run has a cause") <= Instant::now());
                        retries.push(Instant::now());
                    }
                    (debt.added, debt.retry) = (false, None);
                    running.push(work);
                }
            }
            assert_eq!(queue.stats().running, running.len());
        }
        assert!(debts.values().all(|debt| !debt.added && debt.retry.is_none()));
        assert_eq!(queue.stats().waiting, 0);
        for (index, first) in retries.iter().enumerate() {
            for (count, last) in (1_u32..).zip(&retries[index..]) {
                assert!(*last - *first >= SECOND * count.saturating_sub(BURST), "too fast");
            }
        }
    });
}

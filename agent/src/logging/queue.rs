//! Lines on their way to a reader that may stall, as journald does on a slow disk.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    mem,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// Past this, the older half goes. The newest lines stay, since they say why the agent ends.
const MAX_BYTES: usize = 2 << 20;
/// What a drained queue keeps room for.
const IDLE_LINES: usize = 16;
/// For a reader that keeps reading, but slowly.
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    pushed: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Box<[u8]>>,
    bytes: usize,
    /// How many lines are missing before the first of `lines`.
    dropped: usize,
    is_writing: bool,
}

impl State {
    fn pop(&mut self) -> Option<Box<[u8]>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }
}

impl Queue {
    /// Never waits for the reader.
    pub(super) fn push(&self, line: &[u8]) {
        let mut state = self.state();
        if state.bytes + line.len() > MAX_BYTES {
            while state.bytes > MAX_BYTES / 2 && state.pop().is_some() {
                state.dropped += 1;
            }
        }
        state.bytes += line.len();
        state.lines.push_back(line.into());
        drop(state);
        self.pushed.notify_one();
    }

    /// Writes the lines as they come, with a `notice` of their number where some are missing.
    pub(super) fn drain(&self, mut out: impl Write, notice: impl Fn(usize) -> String) -> ! {
        loop {
            let mut state = (self.pushed.wait_while(self.state(), |it| it.lines.is_empty()))
                .unwrap_or_else(PoisonError::into_inner);
            let (mut dropped, line) = (mem::take(&mut state.dropped), state.pop());
            if state.lines.is_empty() {
                state.lines.shrink_to(IDLE_LINES);
            }
            state.is_writing = true;
            drop(state);

            if dropped > 0 && write(&mut out, notice(dropped).as_bytes()).is_ok() {
                dropped = 0;
            }
            dropped += usize::from(write(&mut out, &line.unwrap_or_default()).is_err());

            let mut state = self.state();
            (state.dropped, state.is_writing) = (state.dropped + dropped, false);
            self.written.notify_all();
        }
    }

    /// Waits until all is written, or the reader has taken no line for as long as `patience`.
    pub(super) fn flush(&self, patience: Duration) {
        let (started, mut state) = (Instant::now(), self.state());
        while (state.is_writing || !state.lines.is_empty()) && started.elapsed() < LONGEST_FLUSH {
            match self.written.wait_timeout(state, patience) {
                Ok((next, wait)) if !wait.timed_out() => state = next,
                _ => return,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        podwright_core::sync::lock(&self.state)
    }
}

/// As `write_all`, even if a process that shares the pipe has made it non-blocking.
fn write(out: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match out.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                thread::sleep(Duration::from_millis(50));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        os::unix::net::UnixStream,
        sync::Arc,
    };

    use super::*;

    fn draining_to(out: impl Write + Send + 'static) -> Arc<Queue> {
        let queue = Arc::new(Queue::default());
        let shared = queue.clone();
        thread::spawn(move || shared.drain(out, |count| format!("dropped {count}\n")));
        queue
    }

    #[test]
    fn a_stalled_reader_holds_up_nobody_and_learns_what_it_missed() {
        for is_nonblocking in [false, true] {
            let (reader, writer) = UnixStream::pair().unwrap();
            writer.set_nonblocking(is_nonblocking).unwrap();
            let (queue, total) = (draining_to(writer), 3 * MAX_BYTES / 1000);
            for number in 0..total {
                queue.push(format!("{number:999}\n").as_bytes());
                assert!(queue.state().bytes <= MAX_BYTES);
            }
            queue.flush(Duration::from_millis(10));

            let (mut lines, mut next, mut gaps) = (BufReader::new(reader).lines(), 0, 0);
            while next < total {
                let line = lines.next().unwrap().unwrap();
                if let Some(count) = line.strip_prefix("dropped ") {
                    (next, gaps) = (next + count.parse::<usize>().unwrap(), gaps + 1);
                } else {
                    assert_eq!(line.trim().parse(), Ok(next));
                    next += 1;
                }
            }
            assert!(next == total && gaps > 0);
        }
    }

    #[test]
    fn a_flush_waits_for_the_last_line() {
        let file = tempfile::tempfile().unwrap();
        let queue = draining_to(file.try_clone().unwrap());
        (0..1000).for_each(|_| queue.push(b"line\n"));
        queue.flush(LONGEST_FLUSH);
        assert_eq!(file.metadata().unwrap().len(), 5000);
    }

    #[test]
    fn lines_that_cannot_be_written_count_as_dropped() {
        let queue = draining_to(std::fs::File::options().write(true).open("/dev/full").unwrap());
        (0..3).for_each(|_| queue.push(b"line\n"));
        queue.flush(LONGEST_FLUSH);
        assert_eq!(queue.state().dropped, 3);
    }
}

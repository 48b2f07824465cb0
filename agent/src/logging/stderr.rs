//! The one way to stderr. For a command that keeps running, it leads through a queue and a thread.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{self, Write},
    panic::{self, PanicHookInfo},
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use tracing::Level;

use super::{own_line, queue::Queue};

/// How long a reader that takes nothing may delay the exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// A panic may abort the process, but mostly ends one task, while the others wait for this.
const PANIC_PATIENCE: Duration = Duration::from_millis(100);

static QUEUE: OnceLock<Arc<Queue>> = OnceLock::new();

/// Each write must be whole lines.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some(queue) => queue.push(lines),
            None => io::stderr().write_all(lines)?,
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the text and a line end as they are, in order with the log.
pub(crate) fn say(text: &str) {
    let _nobody_to_tell = Stderr.write(format!("{text}\n").as_bytes());
}

/// Writes out what is still queued when it is dropped.
pub(crate) struct FlushGuard(Arc<Queue>);

impl Drop for FlushGuard {
    fn drop(&mut self) {
        self.0.flush(EXIT_PATIENCE);
    }
}

/// From now on, neither a line of the log nor a panic's message waits for the reader of stderr.
pub(crate) fn write_in_background() -> io::Result<FlushGuard> {
    let queue = Arc::new(Queue::default());
    let (to_drain, to_flush) = (queue.clone(), queue.clone());
    let notice = |count| {
        own_line(
            Level::WARN,
            &format!("dropped {count} lines of the log: stderr did not take them"),
        ) + "\n"
    };
    thread::Builder::new()
        .name("log".into())
        .spawn(move || to_drain.drain(io::stderr(), notice))?;
    QUEUE.get_or_init(|| queue.clone());
    panic::set_hook(Box::new(move |panic| {
        log_panic(panic);
        to_flush.flush(PANIC_PATIENCE);
    }));
    Ok(FlushGuard(queue))
}

/// Not through `tracing`, which may be what has panicked.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let mut text = format!("thread '{}' {panic}", thread::current().name().unwrap_or("unnamed"));
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        text += &format!("\n{backtrace}");
    }
    text.lines().for_each(|line| say(&own_line(Level::ERROR, line)));
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    use super::*;
    use crate::logging::{self, Format};

    /// The queue and the panic hook belong to the whole process, so the test runs itself anew.
    #[test]
    fn a_panic_loses_no_line_and_no_field_steers_the_terminal() {
        if let Ok(format) = env::var("PANIC_WITH_FORMAT") {
            let format = if format == "json" { Format::Json } else { Format::Text };
            logging::init(logging::Level::Info, format);
            let _flush = write_in_background().unwrap();
            let text = "a\u{202e}\u{9b}\nb";
            (0..2000).for_each(|_| tracing::info!(shown = %text, "{text}"));
            panic!("the end");
        }
        for format in ["text", "json"] {
            let mut test = Command::new(env::current_exe().unwrap());
            test.args([thread::current().name().unwrap(), "--exact"]).env("RUST_BACKTRACE", "0");
            let log = test.env("PANIC_WITH_FORMAT", format).output().unwrap().stderr;
            let log = String::from_utf8(log).unwrap();
            let lines: Vec<_> = log.lines().collect();
            assert!(log.is_ascii() && lines.len() == 2002, "{}", lines[0]);
            assert_eq!(lines[0].matches("u{202e}").count(), 2, "{}", lines[0]);
            assert!(lines[2000].contains("panicked at") && lines[2001].contains("the end"));
        }
    }
}

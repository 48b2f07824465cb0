use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use futures_util::{StreamExt, stream::BoxStream};
use tempfile::TempDir;
use tokio::{sync::oneshot, time::timeout};

use super::*;

const DEADLINE: Duration = Duration::from_secs(60);

/// A log as a runtime writes it.
struct Container {
    folder: TempDir,
    file: File,
    rotations: u32,
    alive: Vec<oneshot::Sender<()>>,
}

impl Container {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = File::create(folder.path().join("0.log")).unwrap();
        Self { folder, file, rotations: 0, alive: Vec::new() }
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.folder.path().join(format!("0.log{suffix}"))
    }

    fn write(&mut self, tag: &str, content: &str) {
        let record = format!("2026-01-01T00:00:00Z stdout {tag} {content}\n");
        self.file.write_all(record.as_bytes()).unwrap();
    }

    fn rename(&mut self) -> PathBuf {
        self.rotations += 1;
        let rotated = self.path(&format!(".20260101-{:06}", self.rotations));
        fs::rename(self.path(""), &rotated).unwrap();
        rotated
    }

    fn rotate(&mut self) -> PathBuf {
        let rotated = self.rename();
        self.file = File::create(self.path("")).unwrap();
        rotated
    }

    async fn logs(&mut self, query: &str) -> Client {
        let (alive, exit) = oneshot::channel();
        self.alive.push(alive);
        let options = Options::parse(query, Timestamp::now()).unwrap();
        let chunks = Logs::default().stream(&self.path(""), options, exit.map(drop).boxed()).await;
        Client(chunks.unwrap().boxed())
    }
}

fn compress(path: &Path) {
    let packed = File::create(path.with_added_extension("gz")).unwrap();
    let mut packed = flate2::write::GzEncoder::new(packed, flate2::Compression::fast());
    packed.write_all(&fs::read(path).unwrap()).unwrap();
    packed.finish().unwrap();
    fs::remove_file(path).unwrap();
}

struct Client(BoxStream<'static, io::Result<Vec<u8>>>);

impl Client {
    async fn next(&mut self) -> Option<String> {
        let chunk = timeout(DEADLINE, self.0.next()).await.unwrap()?;
        Some(String::from_utf8(chunk.unwrap()).unwrap())
    }

    async fn rest(mut self) -> String {
        let mut text = String::new();
        while let Some(chunk) = self.next().await {
            text += &chunk;
        }
        text
    }
}

#[tokio::test]
async fn tail_gives_the_last_whole_lines() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let (mut container, mut written) = (Container::new(), String::new());
        for _ in 0..random.usize(..30) {
            let longest = if random.bool() { 3 } else { 70_000 };
            let content = random.alphabetic().to_string().repeat(random.usize(1..longest));
            let (tag, end) = if random.bool() { ("F", "\n") } else { ("P", "") };
            container.write(tag, &content);
            written += &(content + end);
            match random.usize(..12) {
                0 => drop(container.rotate()),
                1 => compress(&container.rotate()),
                _ => {}
            }
        }
        let lines: Vec<_> = written.split_inclusive('\n').collect();
        for count in [0, 1, random.usize(..20), 99] {
            let tail = container.logs(&format!("tailLines={count}")).await.rest().await;
            assert!(tail == lines[lines.len().saturating_sub(count)..].concat(), "last {count}");
        }
    }
}

#[tokio::test]
async fn a_read_ends_at_its_limit_or_at_what_was_there() {
    let mut container = Container::new();
    container.write("F", "first");
    let plain = container.logs("").await;
    container.write("F", "second");
    assert_eq!(plain.rest().await, "first\n");
    assert_eq!(container.logs("follow=true&limitBytes=8").await.rest().await, "first\nse");
}

#[tokio::test]
async fn a_waiting_follower_is_woken_by_writes_rotations_and_the_exit() {
    let mut container = Container::new();
    let mut client = container.logs("follow=true").await;
    let steps: [fn(&mut Container); 3] =
        [|_| {}, |container| drop(container.rotate()), |container| drop(container.rename())];
    for (index, step) in steps.into_iter().enumerate() {
        assert!(timeout(Duration::from_millis(50), client.next()).await.is_err());
        step(&mut container);
        container.write("F", &index.to_string());
        assert_eq!(client.next().await.unwrap(), format!("{index}\n"));
    }
    assert_eq!(container.logs("").await.rest().await, "0\n1\n2\n");
    container.write("P", "last words");
    container.alive.clear();
    assert_eq!(client.rest().await, "last words");
}

#[tokio::test]
async fn a_slow_follower_loses_nothing_to_several_rotations() {
    for (compressed, is_first_removed) in [(0, false), (1, false), (2, false), (2, true)] {
        let mut container = Container::new();
        container.write("F", "0");
        let client = container.logs("follow=true").await;
        let mut rotated = vec![container.rotate()];
        for line in ["1", "2"] {
            container.write("F", line);
            rotated.push(container.rotate());
        }
        container.write("F", "3");
        rotated[..compressed].iter().for_each(|path| compress(path));
        if is_first_removed {
            fs::remove_file(rotated[0].with_added_extension("gz")).unwrap();
        }
        container.alive.clear();
        assert_eq!(client.rest().await, "0\n1\n2\n3\n");
    }
}

#[tokio::test]
async fn every_read_begins_in_the_rotated_files() {
    let mut container = Container::new();
    fs::write(container.path(".20250101-000000.gz"), "damaged").unwrap();
    container.write("F", "0");
    compress(&container.rotate());
    container.write("F", "1");
    let second = container.rotate();
    fs::write(second.with_added_extension("tmp"), "half compressed").unwrap();
    for (query, expected) in [
        ("", "0\n1\n"),
        ("tailLines=1", "1\n"),
        ("sinceTime=2020-01-01T00:00:00Z", "0\n1\n"),
        ("sinceTime=2026-01-01T00:00:01Z", ""),
    ] {
        assert_eq!(container.logs(query).await.rest().await, expected, "{query}");
    }

    let follower = container.logs("follow=true").await;
    compress(&second);
    container.write("F", "2");
    container.alive.clear();
    assert_eq!(follower.rest().await, "0\n1\n2\n");
}

#[tokio::test]
async fn a_follower_starts_over_in_a_truncated_file() {
    let mut container = Container::new();
    container.write("F", "a long first line");
    let mut client = container.logs("follow=true").await;
    client.next().await.unwrap();
    container.file = File::create(container.path("")).unwrap();
    container.write("F", "new");
    assert_eq!(client.next().await.unwrap(), "new\n");
}

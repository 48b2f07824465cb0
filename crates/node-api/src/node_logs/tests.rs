use std::{fs, io::ErrorKind, os::unix::fs::symlink};

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

use super::*;

/// The folder `log` beside the file `secret`, on a node whose `journalctl` is this program.
fn node(journalctl: Option<&'static str>) -> (NodeLogs, TempDir) {
    let machine = tempfile::tempdir().unwrap();
    let (folder, secret) = (machine.path().join("log"), machine.path().join("secret"));
    fs::create_dir_all(folder.join("app")).unwrap();
    fs::write(&secret, "secret").unwrap();
    fs::write(folder.join("app/app.log"), "of app\n").unwrap();
    fs::write(folder.join("<b> c.log"), "x".repeat(200_000)).unwrap();
    symlink(folder.join("app/app.log"), folder.join("inside.log")).unwrap();
    symlink(&secret, folder.join("outside.log")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    mknodat(CWD, folder.join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    (NodeLogs { folder: folder.into(), journal: journalctl.map(Journal::new) }, machine)
}

async fn get(logs: &NodeLogs, path: &str, query: &str) -> Result<String, u16> {
    let response = logs.answer(path, query).await.map_err(|Problem(status, _)| status.as_u16())?;
    Ok(String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[tokio::test]
async fn files_are_served_only_from_inside_the_folder() {
    let (logs, machine) = node(Some("no-such-program"));
    assert_eq!(get(&logs, "/%3Cb%3E%20c.log", "").await.unwrap().len(), 200_000);
    let absolute = format!("/{}", machine.path().join("secret").display());
    for (path, expected) in [
        ("/app/app.log", Ok("of app\n")),
        ("/inside.log", Ok("of app\n")),
        ("/outside.log", Err(404)),
        ("/up/secret", Err(404)),
        ("/up", Err(404)),
        (&absolute, Err(404)),
        ("/pipe", Err(404)),
        ("/../secret", Err(400)),
        ("/%2e%2e%2fsecret", Err(400)),
        ("/a%00", Err(400)),
    ] {
        assert_eq!(get(&logs, path, "").await, expected.map(String::from), "{path}");
        let by_query = get(&logs, "/", &format!("query={path}")).await;
        assert_eq!(by_query.ok().as_deref(), expected.ok(), "query={path}");
    }
}

#[tokio::test]
async fn a_folder_is_a_page_of_links() {
    let (logs, _machine) = node(None);
    let page = get(&logs, "/", "").await.unwrap();
    let start =
        "<pre>\n<a href=\"%3Cb%3E%20c.log\">&lt;b&gt; c.log</a>\n<a href=\"app/\">app/</a>\n";
    assert!(page.contains(start), "{page}");
    assert!(get(&logs, "", "").await.unwrap().contains("\"logs/app/\""));
    assert!(get(&logs, "/app", "").await.unwrap().contains("\"app/app.log\""));
    assert_eq!(get(&logs, "/", "query=app").await, Err(405));
}

#[tokio::test]
async fn a_service_that_is_not_in_the_journal_is_looked_for_in_files() {
    let (logs, _machine) = node(Some("true"));
    assert_eq!(get(&logs, "", "query=app&query=inside").await.unwrap(), "of app\nof app\n");
    assert_eq!(get(&logs, "/", "query=outside").await, Err(404));
    assert_eq!(get(&logs, "/", "query=app&tailLines=1").await, Err(400));
    assert_eq!(get(&logs, "/app", "query=app").await, Err(406));
}

#[tokio::test]
async fn a_querys_values_reach_journalctl_only_as_values() {
    let text = "query=-f&sinceTime=1970-01-01T01:01:00%2B01:00&untilTime=1970-01-01T00:02:00Z\
                &boot=-1&tailLines=5&pattern=--root+$(x)&other=1";
    let Query { names, options } = Query::parse(text).unwrap().unwrap();
    let output = Journal::new("echo").read(&[&names[0]], &options).unwrap().try_concat().await;
    let expected = "--utc --no-pager --output=short-precise --unit=-f --since=@60 --until=@120 \
                    --boot=-1 --lines=5 --grep=--root $(x)\n";
    assert_eq!(String::from_utf8(output.unwrap()).unwrap(), expected);

    assert_eq!(Query::parse("other=1&pattern="), Ok(None));
    for bad in ["query=", "query=a+b", "query=a*", "tailLines=1", &"query=a&".repeat(5)] {
        assert!(Query::parse(bad).is_err(), "{bad}");
    }
    for bad in ["boot=1", "tailLines=100001", "tailLines=-1", "sinceTime=today", "pattern=%00"] {
        assert!(Query::parse(&format!("query=a&{bad}")).is_err(), "{bad}");
    }
}

#[tokio::test(start_paused = true)]
async fn few_queries_run_at_once_and_none_for_long() {
    let journal = Journal::new("sleep");
    let start = || journal.run(vec!["600".into()]);
    let runs = Vec::from_iter((0..journal::MAX_RUNS).map(|_| start().unwrap()));
    assert_eq!(start().err().map(|it| it.0), Some(StatusCode::TOO_MANY_REQUESTS));
    for run in runs {
        assert_eq!(run.try_concat().await.unwrap_err().kind(), ErrorKind::TimedOut);
    }
    assert!(start().is_ok());
}

//! The user and group IDs that an administrator has set aside for an account, as in `/etc/subuid`.

use std::{io, ops::Range, time::Duration};

use nix::unistd::User;
use podwright_core::file::{at, is_missing};
use tokio::{process::Command, task::spawn_blocking, time::timeout};

/// `getsubids` may ask a directory server.
const PATIENCE: Duration = Duration::from_secs(20);

/// The IDs that are set aside cannot be told, or cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a program failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// `getsubids` fails alike when there is no range and when its server is away.
    #[error("getsubids finds no range for the account, or cannot reach its server")]
    NoAnswer,
    /// There are several ranges, or a line makes no sense.
    #[error("there must be one range, as in NAME:65536:7208960")]
    Malformed,
    /// Users and groups have different ranges.
    #[error("the range must be the same in /etc/subuid and /etc/subgid")]
    Unequal,
}

/// The account's one range, which is the same for users and groups. `None` if there is no such
/// account, or if `getsubids` is not installed and the files give it none.
pub async fn of_account(name: &'static str) -> Result<Option<Range<u64>>, Error> {
    let user = spawn_blocking(|| User::from_name(name)).await.map_err(io::Error::from)?;
    let Some(user) = user.map_err(io::Error::from)? else { return Ok(None) };
    let owners = [name, &user.uid.to_string()];
    let users = range(owners, &[name], "/etc/subuid").await?;
    let groups = range(owners, &["-g", name], "/etc/subgid").await?;
    if users == groups { Ok(users) } else { Err(Error::Unequal) }
}

async fn range(
    owners: [&str; 2],
    arguments: &[&str],
    file: &'static str,
) -> Result<Option<Range<u64>>, Error> {
    let run = Command::new("getsubids").args(arguments).kill_on_drop(true).output();
    match timeout(PATIENCE, run).await {
        Ok(Ok(output)) if output.status.success() => {
            from_getsubids(&String::from_utf8_lossy(&output.stdout))
        }
        Ok(Ok(_)) | Err(_) => Err(Error::NoAnswer),
        Ok(Err(error)) if !is_missing(&error) => Err(at("getsubids".as_ref())(error).into()),
        Ok(Err(_)) => {
            let read =
                spawn_blocking(move || std::fs::read(file)).await.map_err(io::Error::from)?;
            match read {
                Err(error) if is_missing(&error) => Ok(None),
                read => {
                    from_file(&String::from_utf8_lossy(&read.map_err(at(file.as_ref()))?), owners)
                }
            }
        }
    }
}

/// Its lines are such as `0: kubelet 65536 7208960`.
fn from_getsubids(output: &str) -> Result<Option<Range<u64>>, Error> {
    only_range(output.lines().map(|line| line.split_whitespace().skip(2).collect()))
}

/// The one range in the text of `/etc/subuid` or `/etc/subgid` for an account's name or number.
/// Its lines are such as `kubelet:65536:7208960`.
pub fn from_file(text: &str, owners: [&str; 2]) -> Result<Option<Range<u64>>, Error> {
    let lines = text.lines().filter_map(|line| line.trim().split_once(':'));
    only_range(lines.filter(|it| owners.contains(&it.0)).map(|it| it.1.split(':').collect()))
}

fn only_range<'a>(ranges: impl Iterator<Item = Vec<&'a str>>) -> Result<Option<Range<u64>>, Error> {
    let number = |text: &str| text.parse::<u32>().map(u64::from).or(Err(Error::Malformed));
    match &Vec::from_iter(ranges)[..] {
        [] => Ok(None),
        [only] => match only[..] {
            [first, count] => Ok(Some(number(first)?..number(first)? + number(count)?)),
            _ => Err(Error::Malformed),
        },
        _ => Err(Error::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_has_one_range_or_none() {
        let in_file = |text| from_file(text, ["kubelet", "998"]);
        assert_eq!(in_file("me:100000:65536\nkubelet:65536:10\n").unwrap(), Some(65536..65546));
        assert_eq!(in_file("998:7:1").unwrap(), Some(7..8));
        assert_eq!(in_file("# kubelet:1:1\nme:x\n").unwrap(), None);
        for bad in ["kubelet:1:1\n998:5:1", "kubelet:1", "kubelet:1:-1", "kubelet:4294967296:1"] {
            assert!(matches!(in_file(bad), Err(Error::Malformed)), "{bad}");
        }
        assert_eq!(from_getsubids("0: kubelet 65536 10\n").unwrap(), Some(65536..65546));
        assert!(from_getsubids("0: kubelet 1 1\n1: kubelet 5 1\n").is_err());
    }
}

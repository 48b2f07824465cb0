//! The faults that a test asks for, as lines of `CALL ACTION [PERCENT]` in a file.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use podwright_grpc::Status;
use tokio::time::sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Moment {
    BeforeEffect,
    AfterEffect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Fail,
    /// For as long as the file says so.
    Hang,
    /// For up to three seconds.
    Dawdle,
}

#[derive(Debug, PartialEq)]
struct Rule {
    call: String,
    action: Action,
    moment: Moment,
    percent: u8,
}

impl Rule {
    fn parse(line: &str) -> Result<Self> {
        let (call, action, percent) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [call, action] => (call, action, 100),
            [call, action, percent] => (call, action, percent.parse()?),
            _ => bail!("write it as CALL ACTION [PERCENT]"),
        };
        let (action, moment) = match action.strip_suffix("-after") {
            Some(action) => (action, Moment::AfterEffect),
            None => (action, Moment::BeforeEffect),
        };
        let action = match action {
            "fail" => Action::Fail,
            "hang" => Action::Hang,
            "dawdle" => Action::Dawdle,
            _ => bail!("no action is called {action}"),
        };
        Ok(Self { call: call.to_owned(), action, moment, percent })
    }
}

pub(crate) struct Faults(pub(crate) PathBuf);

impl Faults {
    /// Does to a call what the file asks for at this moment of it.
    pub(crate) async fn strike(&self, call: &str, moment: Moment) -> Result<(), Status> {
        for rule in self.rules()? {
            let applies = rule.moment == moment && [call, "*"].contains(&rule.call.as_str());
            if !applies || fastrand::u8(..100) >= rule.percent {
                continue;
            }
            match (rule.action, moment) {
                (Action::Fail, Moment::BeforeEffect) => {
                    return Err(Status::internal("told to fail"));
                }
                // One of the codes by which a driver says that the call may have taken effect.
                (Action::Fail, Moment::AfterEffect) => {
                    return Err(Status::deadline_exceeded("told to fail after taking effect"));
                }
                (Action::Dawdle, _) => sleep(Duration::from_millis(fastrand::u64(..3000))).await,
                (Action::Hang, _) => {
                    while self.rules()?.contains(&rule) {
                        sleep(Duration::from_millis(20)).await;
                    }
                }
            }
        }
        Ok(())
    }

    fn rules(&self) -> Result<Vec<Rule>, Status> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let rules = lines.map(|line| Rule::parse(line).with_context(|| format!("fault {line:?}")));
        rules.collect::<Result<_>>().map_err(|error| Status::internal(format!("{error:#}")))
    }
}

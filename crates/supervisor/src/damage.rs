//! Records that cannot be read.

use std::io::{self, ErrorKind};

use podwright_core::file;

use crate::{
    control,
    record::{ContainerRecord, Record, SandboxRecord, State},
    store::{Backend, Entry},
};

/// Sets the damaged records of one pod aside, so that it can start again. While any of its
/// containers runs they stay: without them, that one would be stopped or started twice.
pub(crate) fn set_aside<B: Backend>(entries: &[Entry]) -> io::Result<()> {
    for entry in entries {
        if control::is_supervised(&entry.folder)? {
            return Ok(());
        }
    }
    for entry in entries {
        check::<SandboxRecord>(entry);
        check::<ContainerRecord<B::Run>>(entry);
        check::<State>(entry);
    }
    Ok(())
}

fn check<T: Record>(entry: &Entry) {
    if let Err(error) = T::read(&entry.folder)
        && matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
    {
        let outcome = file::set_aside(&entry.folder.join(T::FILE));
        tracing::warn!("a record is damaged: {error}; {outcome}");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{
        fixture::{self, Plain},
        observe::PodRecords,
        store::Store,
    };

    #[test]
    fn a_damaged_record_is_set_aside_once_nothing_of_its_pod_runs() {
        for damaged in [SandboxRecord::FILE, fixture::Record::FILE, State::FILE] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store(folder.path().into());
            let sandbox = fixture::sandbox(&store).folder;
            let container = fixture::container(&store, Some(fixture::completed())).folder;
            let path =
                if damaged == SandboxRecord::FILE { &sandbox } else { &container }.join(damaged);
            fs::write(&path, r#"{"version": 2}"#).unwrap();
            assert!(
                PodRecords::read(&Plain, &store, "u1").is_err(),
                "a newer {damaged} was given up"
            );

            fs::write(&path, r#"{"version": 1, "da"#).unwrap();
            let supervisor = control::listen(&container).unwrap();
            let error = PodRecords::read(&Plain, &store, "u1").err().unwrap().to_string();
            assert!(error.contains(damaged) && path.exists(), "{error}");
            drop(supervisor);
            assert_eq!(PodRecords::read(&Plain, &store, "u1").unwrap().running().count(), 0);
            assert!(file::aside(&path).exists());
        }
    }
}

//! When images are removed and logs rotated.

use std::time::Duration;

use pod_manager::Housekeeping;
use podwright_core::quantity;

use super::{
    DAY, SECOND,
    keys::{Keys, as_text},
};

const HIGH: &str = "imageGCHighThresholdPercent";
const LOW: &str = "imageGCLowThresholdPercent";

pub(super) fn read(keys: &mut Keys) -> Housekeeping {
    let mut all = Housekeeping::default();
    images(keys, &mut all);
    if let Some(value) = keys.take("containerLogMaxSize").filter(|value| value != "") {
        let size = quantity::value(&as_text(&value)).ok().filter(|size| *size > 0);
        let size = keys.expect("containerLogMaxSize", &value, "a size such as 10Mi", size);
        all.log_max_size = size.map_or(all.log_max_size, i64::unsigned_abs);
    }
    let mut count = |key, least| keys.count(key, least).map(|count| count as usize);
    all.log_max_files = count("containerLogMaxFiles", 2).unwrap_or(all.log_max_files);
    all.log_workers = count("containerLogMaxWorkers", 1).unwrap_or(all.log_workers);
    let period = keys.duration("containerLogMonitorInterval", SECOND..=DAY);
    all.log_check_period = period.unwrap_or(all.log_check_period);
    all
}

fn images(keys: &mut Keys, all: &mut Housekeeping) {
    let problems = keys.problems.len();
    let mut percent = |key| u8::try_from(keys.integer(key, 0..=100)?).ok();
    let high = percent(HIGH).unwrap_or(all.image_high_percent);
    let low = percent(LOW).unwrap_or(all.image_low_percent);
    if low >= high && keys.problems.len() == problems {
        keys.problem(LOW, &format!("{low} is not below {HIGH}, which is {high}"));
    }
    (all.image_high_percent, all.image_low_percent) = (high, low);

    let ages = Duration::ZERO..=3650 * DAY;
    all.image_min_age =
        keys.duration("imageMinimumGCAge", ages.clone()).unwrap_or(all.image_min_age);
    all.image_max_age = keys.duration("imageMaximumGCAge", ages);
    if let Some(max) = all.image_max_age.filter(|max| *max <= all.image_min_age) {
        let what =
            format!("{max:?} is not above imageMinimumGCAge, which is {:?}", all.image_min_age);
        keys.problem("imageMaximumGCAge", &what);
    }
    if let Some(listed) = keys.integer("nodeStatusMaxImages", -1..=i32::MAX.into()) {
        all.listed_images = listed.try_into().unwrap_or(usize::MAX);
    }
}

pub(super) fn volume_stats_period(keys: &mut Keys) -> Duration {
    keys.duration("volumeStatsAggPeriod", SECOND..=DAY).unwrap_or(60 * SECOND)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read_from(file: Value) -> (Housekeeping, Vec<String>) {
        let mut keys = Keys::new(file.as_object().unwrap().clone(), "/".into(), Vec::new());
        let all = read(&mut keys);
        assert!(keys.unread.is_empty(), "{:?}", keys.unread);
        (all, keys.problems)
    }

    #[test]
    fn each_key_is_read() {
        let file = json!({
            HIGH: 1, LOW: 0, "imageMinimumGCAge": "1s", "imageMaximumGCAge": "168h",
            "nodeStatusMaxImages": -1, "containerLogMaxSize": "1.5Mi", "containerLogMaxFiles": 2,
            "containerLogMaxWorkers": 4, "containerLogMonitorInterval": "3s",
        });
        let mut all = Housekeeping::default();
        (all.image_high_percent, all.image_low_percent, all.listed_images) = (1, 0, usize::MAX);
        (all.image_min_age, all.image_max_age) = (SECOND, Some(7 * DAY));
        (all.log_max_size, all.log_max_files, all.log_workers) = (3 << 19, 2, 4);
        all.log_check_period = 3 * SECOND;
        assert_eq!(read_from(file), (all, vec![]));
    }

    #[test]
    fn a_bad_value_is_named_once() {
        for (key, value, problem) in [
            (HIGH, json!(101), "101 is not a whole number from 0 to 100"),
            (HIGH, json!(80), "imageGCLowThresholdPercent: 80 is not below"),
            ("imageMaximumGCAge", json!("1m"), "60s is not above imageMinimumGCAge"),
            ("containerLogMaxSize", json!("10MB"), r#""10MB" is not a size such as 10Mi"#),
            ("containerLogMaxSize", json!(0), "0 is not a size"),
            ("containerLogMaxFiles", json!(1), "1 is not a whole number from 2"),
            ("nodeStatusMaxImages", json!(-2), "-2 is not a whole number from -1"),
        ] {
            let (_, problems) = read_from(json!({key: value}));
            assert!(matches!(&problems[..], [only] if only.contains(problem)), "{problems:?}");
        }
    }
}

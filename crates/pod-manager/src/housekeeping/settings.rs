//! The settings of a housekeeper.

use std::time::Duration;

/// When images are removed and logs rotated. The defaults are the kubelet's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Housekeeping {
    /// How full the images' file system may get before unused images are removed. 100 is never.
    pub image_high_percent: u8,
    /// How full it may be when that stops.
    pub image_low_percent: u8,
    /// How long a new image is spared.
    pub image_min_age: Duration,
    /// How long an unused image is kept even if there is room.
    pub image_max_age: Option<Duration>,
    /// How many of the largest images the Node lists.
    pub listed_images: usize,
    /// The size in bytes at which a log is rotated.
    pub log_max_size: u64,
    /// How many files a log may have, the live one included. At least two are kept.
    pub log_max_files: usize,
    /// How often the logs' sizes are checked.
    pub log_check_period: Duration,
    /// How many logs may be rotated at once.
    pub log_workers: usize,
}

impl Default for Housekeeping {
    fn default() -> Self {
        Self {
            image_high_percent: 85,
            image_low_percent: 80,
            image_min_age: Duration::from_secs(120),
            image_max_age: None,
            listed_images: 50,
            log_max_size: 10 << 20,
            log_max_files: 5,
            log_check_period: Duration::from_secs(10),
            log_workers: 1,
        }
    }
}

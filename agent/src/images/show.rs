//! What `podwright images` prints.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use pod_manager::runtime::Image;
use podwright_core::text::printable_json;
use podwright_images::Progress;
use serde_json::json;
use tokio::{sync::watch, time::timeout};

pub(super) const SHORT_ID: usize = 12;
const FRAME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    /// A row for each tag
    Table,
    /// A list, with each image's whole ID and all its names
    Json,
}

pub(super) fn digits(image: &Image) -> &str {
    image.id.trim_start_matches("sha256:")
}

/// Its tags, or else its digests, or else its ID.
pub(super) fn names(image: &Image) -> Vec<&String> {
    let (digests, tags) = image.names.iter().partition(|name| name.contains('@'));
    [tags, digests].into_iter().find(|it: &Vec<_>| !it.is_empty()).unwrap_or(vec![&image.id])
}

pub(super) fn images(format: Format, images: &[Image], leased: &[String]) -> String {
    let is_used = |image: &Image| leased.contains(&image.id);
    if let Format::Json = format {
        let item = |it @ Image { id, names, size, user, .. }: &Image| json!({"id": id, "names": names, "size": size, "user": user, "inUse": is_used(it)});
        return printable_json(&format!("{:#}\n", json!(Vec::from_iter(images.iter().map(item)))));
    }
    let mut rows = Vec::new();
    for image in images {
        let (id, is_used) = (digits(image), if is_used(image) { "yes" } else { "no" });
        rows.extend(names(image).into_iter().map(|name| (&**name, id, size(image.size), is_used)));
    }
    rows.sort();
    let titles = (!rows.is_empty()).then(|| ("NAME", "ID", "SIZE".into(), "IN USE"));
    let width = rows.iter().map(|row| row.0.len()).max().unwrap_or_default();
    let line = |(name, id, size, is_used): (&str, &str, String, &str)| {
        format!("{name:width$}   {id:SHORT_ID$.SHORT_ID$}   {size:10}   {is_used}\n")
    };
    titles.into_iter().chain(rows).map(line).collect()
}

fn size(bytes: u64) -> String {
    let mut units = [(30, "GiB"), (20, "MiB")].into_iter();
    let (shift, unit) = units.find(|(shift, _)| bytes >> shift > 0).unwrap_or((10, "KiB"));
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift))
}

/// One line on a terminal, until the pull has ended.
pub(super) async fn progress(mut updates: watch::Receiver<Progress>) {
    if !io::stderr().is_terminal() {
        return;
    }
    let draw = |line: &str| drop(write!(io::stderr(), "\r{line}\x1b[K"));
    loop {
        match *updates.borrow() {
            Progress { total: 0, .. } => draw("asking the registry"),
            Progress { done, total, .. } => {
                draw(&format!("{:3}%  {} of {}", done * 100 / total, size(done), size(total)));
            }
        }
        if timeout(FRAME, updates.wait_for(|_| false)).await.is_ok() {
            break;
        }
    }
    draw("");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_image_has_a_row_by_its_best_names() {
        let image = |id: &str, size, names: &[&str]| Image {
            id: format!("sha256:{}", id.repeat(13)),
            size,
            names: names.iter().map(|it| it.to_string()).collect(),
            ..Image::default()
        };
        let all = [
            image("1", 3 << 29, &["b@sha256:0", "b:1", "a:1"]),
            image("2", 1023 << 20, &["c@sha256:0"]),
            image("3", 512, &[]),
        ];
        assert_eq!(
            images(Format::Table, &all, &[all[1].id.clone()]),
            "\
NAME                   ID             SIZE         IN USE
a:1                    111111111111   1.5 GiB      no
b:1                    111111111111   1.5 GiB      no
c@sha256:0             222222222222   1023.0 MiB   yes
sha256:3333333333333   333333333333   0.5 KiB      no
"
        );
    }
}

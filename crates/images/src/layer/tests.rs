use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::PathBuf,
    process::Command,
};

use ::tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use super::*;

#[derive(Clone, Debug)]
struct Item {
    kind: EntryType,
    path: String,
    /// Or the target of a link.
    content: String,
    mode: u32,
    records: Vec<(&'static str, Vec<u8>)>,
}

fn item(kind: EntryType, path: &str, content: &str) -> Item {
    Item { kind, path: path.into(), content: content.into(), mode: 0o755, records: Vec::new() }
}

fn file(path: &str, content: &str) -> Item {
    item(EntryType::Regular, path, content)
}

fn dir(path: &str) -> Item {
    item(EntryType::Directory, path, "")
}

fn symlink(path: &str, target: &str) -> Item {
    item(EntryType::Symlink, path, target)
}

fn link(path: &str, target: &str) -> Item {
    item(EntryType::Link, path, target)
}

impl Item {
    fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    fn pax(mut self, key: &'static str, value: impl Into<Vec<u8>>) -> Self {
        self.records.push((key, value.into()));
        self
    }
}

/// Names go in PAX records, which the builder does not check.
fn pack(items: &[Item]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for item in items {
        let content = if item.kind.is_file() { item.content.as_bytes() } else { b"" };
        let names = [("path", item.path.as_bytes()), ("linkpath", item.content.as_bytes())];
        let records = item.records.iter().map(|(key, value)| (*key, &value[..]));
        tar.append_pax_extensions(names.into_iter().chain(records)).unwrap();
        let mut header = Header::new_ustar();
        header.set_entry_type(item.kind);
        header.set_size(content.len() as u64);
        header.set_mode(item.mode);
        header.set_mtime(1000);
        header.set_device_major(1).and_then(|()| header.set_device_minor(3)).unwrap();
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    tar.into_inner().unwrap()
}

struct Stack {
    dir: TempDir,
    /// The top one first.
    layers: Vec<PathBuf>,
    rootless: bool,
}

impl Stack {
    fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), layers: Vec::new(), rootless: true }
    }

    fn unpack(&mut self, tar: &[u8]) -> io::Result<PathBuf> {
        let path = (0..).map(|n| self.dir.path().join(n.to_string())).find(|it| !it.exists());
        let path = path.unwrap();
        let (budget, mut hasher) = (Budget::new(16 << 20), Context::new(&ring::digest::SHA256));
        unpack(tar, &path, self.rootless, &budget, &mut hasher)?.finish(&self.layers)?;
        self.layers.insert(0, path.clone());
        Ok(path)
    }

    fn add(&mut self, items: &[Item]) -> PathBuf {
        self.unpack(&pack(items)).unwrap()
    }
}

fn xattr(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    rustix::fs::lgetxattr(path, name, &mut value).ok().map(|length| value[..length].into())
}

fn stat(path: PathBuf) -> fs::Metadata {
    path.symlink_metadata().unwrap()
}

/// What is at each path: `/`, `opaque`, `whiteout`, `-> TARGET` or a file's content.
fn listing(root: &Path) -> BTreeMap<String, String> {
    let (mut all, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for path in fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()) {
            let kind = stat(path.clone()).file_type();
            let what = if kind.is_dir() {
                pending.push(path.clone());
                xattr(&path, "user.overlay.opaque").map_or("/", |_| "opaque").into()
            } else if kind.is_symlink() {
                format!("-> {}", path.read_link().unwrap().display())
            } else if kind.is_file() {
                fs::read_to_string(&path).unwrap()
            } else {
                "whiteout".into()
            };
            all.insert(path.strip_prefix(root).unwrap().display().to_string(), what);
        }
    }
    all
}

fn lines(root: &Path) -> Vec<String> {
    listing(root).iter().map(|(path, what)| format!("{path} {what}")).collect()
}

#[test]
fn keeps_modes_times_links_and_attributes() {
    let mut stack = Stack::new();
    let root = stack.add(&[
        dir("./").mode(0o700),
        dir("./etc/").mode(0o1777).pax("mtime", "7.25"),
        file("etc/a", "A").mode(0o640).pax("SCHILY.xattr.user.note", *b"1\n\0="),
        link("etc/b", "./etc/a"),
        symlink("/etc/c", "../nowhere").pax("SCHILY.xattr.user.note", "cannot be"),
        item(EntryType::Fifo, "pipe", "").mode(0o622),
        file("etc/later", ""),
    ]);
    let [top, etc, a, b, c, pipe] =
        ["", "etc", "etc/a", "etc/b", "etc/c", "pipe"].map(|it| stat(root.join(it)));
    assert_eq!([&top, &etc, &a, &pipe].map(|it| it.mode() & 0o7777), [0o755, 0o1777, 0o640, 0o622]);
    assert_eq!((etc.mtime(), etc.mtime_nsec(), a.mtime(), c.mtime()), (7, 250_000_000, 1000, 1000));
    assert!(a.ino() == b.ino() && c.is_symlink() && pipe.file_type().is_fifo());
    assert_eq!(xattr(&root.join("etc/a"), "user.note").unwrap(), b"1\n\0=");
}

#[test]
#[ignore = "needs root"]
fn keeps_owners_devices_and_capabilities() {
    // CAP_DAC_OVERRIDE and CAP_FOWNER, which make a line feed.
    let capabilities = [&[1, 0, 0, 2, 0x0a][..], &[0; 15]].concat();
    let mut stack = Stack { rootless: false, ..Stack::new() };
    let root = stack.add(&[
        dir("shared")
            .mode(0o2775)
            .pax("gid", "50")
            .pax("SCHILY.xattr.trusted.overlay.redirect", "/"),
        file("shared/roots", ""),
        file("tool", "")
            .mode(0o6755)
            .pax("uid", "3000000")
            .pax("SCHILY.xattr.security.capability", &capabilities[..]),
        symlink("link", "tool").pax("uid", "7"),
        item(EntryType::Char, "null", "").pax("gid", "5"),
        file("hidden/.wh..wh..opq", ""),
    ]);
    let found = ["shared", "shared/roots", "tool", "link", "null"].map(|it| stat(root.join(it)));
    let owners = found.each_ref().map(|it| (it.uid(), it.gid()));
    assert_eq!(owners, [(0, 50), (0, 0), (3_000_000, 0), (7, 0), (0, 5)]);
    assert_eq!((found[2].mode() & 0o7777, found[4].rdev()), (0o6755, rustix::fs::makedev(1, 3)));
    assert_eq!(xattr(&root.join("tool"), "security.capability"), Some(capabilities));
    assert_eq!(xattr(&root.join("shared"), "trusted.overlay.redirect"), None);
    assert_eq!(xattr(&root.join("hidden"), "trusted.overlay.opaque").unwrap(), b"y");
}

#[test]
fn a_whiteout_hides_only_what_is_below_and_an_image_cannot_steer_overlayfs() {
    let mut stack = Stack::new();
    let root = stack.add(&[
        file(".wh.gone", ""),
        file("emptied/kept", "1"),
        file("emptied/.wh..wh..opq", ""),
        file("file", "2"),
        file(".wh.file", ""),
        file(".wh.before", ""),
        dir("before"),
        dir("after"),
        file(".wh.after", ""),
        dir("sly").pax("SCHILY.xattr.user.overlay.opaque", "y"),
    ]);
    let expected = [
        "after opaque",
        "before opaque",
        "emptied opaque",
        "emptied/kept 1",
        "file 2",
        "gone whiteout",
        "sly /",
    ];
    assert_eq!(lines(&root), expected);
    assert_eq!(stat(root.join("gone")).rdev(), 0);
}

#[test]
fn what_a_layer_leaves_unsaid_comes_from_below() {
    let mut stack = Stack::new();
    let base = stack.add(&[
        dir("tmp").mode(0o1777).pax("SCHILY.xattr.user.note", "kept"),
        file("tmp/target", "T"),
        dir("a/private").mode(0o700),
        file("a/private/y", ""),
        symlink("bin", "../tmp"),
    ]);
    stack.add(&[file("a/.wh..wh..opq", "")]);
    let top = stack.add(&[
        link("tmp/one", "tmp/target"),
        link("tmp/two", "tmp/one"),
        link("tmp/three", "tmp/target"),
        file("tmp/three", "3"),
        file("a/private/x", ""),
        file("bin/x", ""),
    ]);
    let modes = ["tmp", "a/private", "bin"].map(|it| stat(top.join(it)).mode());
    assert_eq!((modes, stat(top.join("tmp")).mtime()), ([0o41777, 0o40700, 0o41777], 1000));
    assert_eq!(xattr(&top.join("tmp"), "user.note").unwrap(), b"kept");
    assert_eq!((&*listing(&top)["a"], &*listing(&top)["tmp/three"]), ("/", "3"));
    assert_eq!(stat(top.join("tmp/two")).ino(), stat(base.join("tmp/target")).ino());

    stack.add(&[file("tmp/.wh.target", "")]);
    for hidden in ["tmp/target", "a/private/y"] {
        let error = stack.unpack(&pack(&[link("again", hidden)])).unwrap_err();
        assert_eq!(error.to_string(), "again: the target of the hard link is in no layer");
    }
}

#[test]
#[ignore = "needs root"]
fn in_a_user_namespace_what_cannot_be_made_is_left_out() {
    if std::env::var_os("IN_USER_NAMESPACE").is_none() {
        let mut again = Command::new("unshare");
        again.arg("--map-root-user").arg(std::env::current_exe().unwrap());
        let output = again.args(["--ignored", "in_a_user_namespace"]).env("IN_USER_NAMESPACE", "1");
        let output = output.output().unwrap();
        return assert!(
            String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
            "{output:?}"
        );
    }
    let mut stack = Stack::new();
    let root = stack.add(&[
        dir("closed").mode(0o2000).pax("gid", "50"),
        file("closed/tool", "").mode(0o4755).pax("uid", "7").pax("SCHILY.xattr.security.x", "y"),
        file("closed/.wh..wh..opq", ""),
        file(".wh.gone", ""),
        item(EntryType::Char, "null", ""),
    ]);
    assert_eq!(lines(&root), ["closed opaque", "closed/tool ", "gone whiteout"]);
    let found = ["closed", "closed/tool"].map(|it| stat(root.join(it)));
    assert_eq!(
        found.map(|it| (it.uid(), it.gid(), it.mode())),
        [(0, 0, 0o42000), (0, 0, 0o100755)]
    );
}

#[test]
fn a_link_on_the_way_is_followed_within_the_layer() {
    let mut stack = Stack::new();
    let root = stack.add(&[
        symlink("a/absolute", "/usr/lib"),
        symlink("a/up", "../../../usr"),
        file("a/absolute/one", "1"),
        link("a/up/two", "a/up/lib/one"),
        link("usr/two", "usr/two"),
    ]);
    let expected = ["usr /", "usr/lib /", "usr/lib/one 1", "usr/two 1"];
    assert_eq!(lines(&root)[3..], expected);
}

#[test]
fn bad_entries_are_refused_by_name() {
    let sparse = |map: &str, size: u64| {
        file("s", "12").pax("GNU.sparse.map", map).pax("GNU.sparse.size", size.to_string())
    };
    for (items, expected) in [
        (vec![file("a/../../\u{1b}x", "")], "a/../../ x: the path leads out"),
        (vec![link("a", "../x")], "a: the path leads out"),
        (vec![file("a/.wh...", "")], "names no entry"),
        (vec![symlink("a", "a"), file("a/b", "")], "a/b: Too many levels"),
        (vec![file("a", ""), file("a/b", "")], "a/b: Not a directory"),
        (vec![file(&"a/".repeat(3000), "")], "File name too long"),
        (vec![file("a", "").pax("comment", vec![b'x'; 1 << 20])], "larger than 1 MiB"),
        (vec![file("a", "").pax("uid", u32::MAX.to_string())], "out of range"),
        (vec![file("a", "").pax("size", u64::MAX.to_string())], "too large"),
        (vec![file("a", "").pax("size", "9999")], "a: the archive is cut short"),
        (vec![item(EntryType::new(b'Z'), "a", "")], "unknown type"),
        (vec![sparse("5,1,2,1", 9)], "sparse file is malformed"),
        (vec![sparse("0,2", 1 << 50)], "more than the limit of 16 MiB"),
    ] {
        let error = Stack::new().unpack(&pack(&items)).unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_sparse_file_with_no_size_is_an_ordinary_one() {
    let content = format!("{:512}", "0\n");
    let mut stack = Stack::new();
    let root = stack.add(&[file("a", &content).pax("GNU.sparse.major", "1")]);
    assert_eq!(listing(&root)["a"], content);
}

#[test]
fn a_stream_may_end_with_its_last_byte_of_content() {
    let tar = pack(&[file("a", "abc")]);
    assert_eq!(lines(&Stack::new().unpack(&tar[..3 * 512 + 3]).unwrap()), ["a abc"]);
}

/// A file with many holes and a long name, in each form that GNU tar writes.
fn sparse_archives() -> (String, Vec<u8>, Vec<Vec<u8>>) {
    use std::os::unix::fs::FileExt;
    let (source, name) = (tempfile::tempdir().unwrap(), "long".repeat(40));
    let file = fs::File::create(source.path().join(&name)).unwrap();
    (1..8).for_each(|n| file.write_all_at(&[n; 9], u64::from(n) << 16).unwrap());
    file.set_len(1 << 20).unwrap();
    let archive = |format: &str| {
        let mut tar = Command::new("tar");
        tar.arg("-cSf-").args(format.split(' ')).arg(&name).current_dir(&source);
        tar.output().unwrap().stdout
    };
    let versions = ["0.0", "0.1", "1.0"].map(|it| format!("-Hpax --sparse-version={it}"));
    let archives = versions.iter().map(String::as_str).chain(["-Hgnu"]).map(archive).collect();
    (name.clone(), fs::read(source.path().join(&name)).unwrap(), archives)
}

#[test]
fn sparse_files_keep_their_holes() {
    let (name, content, archives) = sparse_archives();
    for tar in archives {
        let mut stack = Stack::new();
        let path = stack.unpack(&tar).unwrap().join(&name);
        assert!(fs::read(&path).unwrap() == content && stat(path).blocks() < 512);
    }
}

/// `SEEDS=0..100000` plays more.
fn seeds(usual: u64) -> impl Iterator<Item = (u64, fastrand::Rng)> {
    let given = std::env::var("SEEDS").ok().and_then(|it| {
        it.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?))
    });
    given.unwrap_or(0..usual).map(|seed| (seed, fastrand::Rng::with_seed(seed)))
}

fn random_path(rng: &mut fastrand::Rng, names: &[&str]) -> String {
    Vec::from_iter((0..rng.usize(1..4)).map(|_| names[rng.usize(..names.len())])).join("/")
}

#[test]
fn later_entries_replace_earlier_ones_as_in_a_model() {
    for (seed, mut rng) in seeds(100) {
        let (mut items, mut model) = (Vec::new(), BTreeMap::<String, String>::new());
        for step in 0..20 {
            let path = random_path(&mut rng, &["a", "b", "c"]);
            let parents = Vec::from_iter(path.match_indices('/').map(|(at, _)| &path[..at]));
            let is_dir = |what: &String| what == "/" || what == "opaque";
            if !parents.iter().all(|it| model.get(*it).is_none_or(is_dir)) {
                continue;
            }
            parents.iter().for_each(|it| _ = model.entry((*it).into()).or_insert("/".into()));
            let (item, what) = match (rng.u8(..3), model.get(&path)) {
                (0, Some(what)) if is_dir(what) => (dir(&path), what.clone()),
                (0, before) => (dir(&path), before.map_or("/", |_| "opaque").into()),
                (1, _) => (symlink(&path, "a"), "-> a".into()),
                _ => (file(&path, &step.to_string()), step.to_string()),
            };
            model.retain(|other, _| is_dir(&what) || !other.starts_with(&format!("{path}/")));
            model.insert(path, what);
            items.push(item);
        }
        assert_eq!(listing(&Stack::new().add(&items)), model, "seed {seed}");
    }
}

/// Changes bytes, and mends the checksums so that the changes get past them.
fn mutate(tar: &mut Vec<u8>, rng: &mut fastrand::Rng) {
    let is_header = |block: &[u8]| block[257..].starts_with(b"ustar");
    for _ in 0..rng.usize(1..6) {
        let used = Vec::from_iter((0..tar.len()).step_by(512).filter(|at| tar[*at] != 0));
        let within = if rng.bool() { 160 } else { 512 };
        let at = rng.choice(used).unwrap_or(0) + rng.usize(..within);
        let any = rng.u8(..);
        tar[at] =
            *rng.choice(&[any, 0, 0x80, 0xff, b'0', b'7', b'/', b'.', b'\n', b'S', b'L']).unwrap();
    }
    for block in tar.chunks_mut(512).filter(|it| is_header(it)) {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    if rng.u8(..8) == 0 {
        tar.truncate(rng.usize(..tar.len()));
    }
}

#[test]
fn no_archive_panics_or_reaches_outside_its_folder() {
    let (sparse, mut unpacked) = (sparse_archives().2, 0);
    for (seed, mut rng) in seeds(300) {
        let mut stack = Stack::new();
        let outside = stack.dir.path().join("outside");
        fs::create_dir(&outside).and_then(|()| fs::write(outside.join("a"), "mine")).unwrap();
        let state = || {
            let stats = ["", "a"].map(|it| stat(outside.join(it)));
            (lines(&outside), stats.map(|it| (it.mode(), it.nlink(), it.mtime(), it.ctime_nsec())))
        };
        let (before, absolute) = (state(), outside.to_str().unwrap());
        let names = ["a", "a", "a", "b", "b", "b", ".", "outside", ".wh.a", ".wh..wh..opq"];
        let targets = ["a", "b", "..", "../outside", "../outside/a", absolute];
        for _ in 0..3 {
            let items = Vec::from_iter((0..rng.usize(1..6)).map(|_| {
                let (path, target) =
                    (random_path(&mut rng, &names), random_path(&mut rng, &targets));
                match rng.u8(..12) {
                    0..4 => symlink(&path, &target),
                    4 => link(&path, &target),
                    5 => link(&path, &random_path(&mut rng, &names)),
                    6 => file(&target, "theirs"),
                    7 => item(EntryType::Fifo, &path, ""),
                    8 => dir(&path),
                    _ => file(&path, "theirs"),
                }
            }));
            let mut tar = pack(&items);
            if rng.u8(..3) == 0 {
                tar = sparse.get(rng.usize(..12)).cloned().unwrap_or(tar);
                mutate(&mut tar, &mut rng);
            }
            unpacked += usize::from(stack.unpack(&tar).is_ok());
            assert_eq!(state(), before, "seed {seed}");
            let mut beside = fs::read_dir(&stack.dir).unwrap().map(|it| it.unwrap().file_name());
            assert!(beside.all(|it| ["0", "1", "2", "outside"].iter().any(|ours| it == *ours)));
        }
    }
    assert!(unpacked > 0);
}

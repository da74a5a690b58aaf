use std::fs;
use std::io::{self, Write};

use ppe::output;

use crate::support::assert_refused;

#[test]
fn a_failed_write_keeps_the_earlier_file_and_leaves_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    output::check(&path).unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    output::write(&path, |out| out.write_all(b"first")).unwrap();
    let failed =
        output::write(&path, |out| out.write_all(&[0; 1 << 20]).and(Err(io::Error::other("no room"))));
    assert_refused(failed, "out: no room");
    assert_eq!(fs::read(&path).unwrap(), b"first");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn unwritable_paths_are_refused_beforehand() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    fs::write(&file, "").unwrap();
    assert_refused(output::check(folder.path()), "it names a folder");
    assert_refused(output::check(&folder.path().join("new/")), "it names a folder");
    assert_refused(output::check(&folder.path().join("new/out")), "a folder that exists");
    assert_refused(output::check(&file.join("out")), "cannot write");
    assert_refused(output::check_differs(&folder.path().join("./file"), &file), "both input and output");
    let mut permissions = fs::metadata(&file).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&file, permissions).unwrap();
    assert_refused(output::check(&file), "read-only");
}

#[cfg(unix)]
#[test]
fn permissions_and_links_behave_as_with_a_plain_write() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [plain, ours, link] = ["plain", "ours", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    output::write(&ours, |_| Ok(())).unwrap();
    assert_eq!(mode(&ours), mode(&plain));

    fs::set_permissions(&ours, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&ours, &link).unwrap();
    output::write(&link, |out| out.write_all(b"second")).unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&ours), fs::read(&ours).unwrap()), (0o640, b"second".to_vec()));
}

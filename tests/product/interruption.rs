//! The program, when it is killed, started twice or cannot write.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::checkpoints::run_files;
use crate::program::{Folder, fast_device_name, results, succeeds};

fn job(folder: &Folder, command: &str) -> String {
    folder.write(
        "long.toml",
        "width = 32\nheads = 2\nlayers = 1\nfrequencies = 16\nbatch = 4\nepochs = 150\npatience = 150\nmembers = 1",
    );
    format!("{command} --config long.toml --json --device {}", fast_device_name())
}

fn has_runs(folder: &Path) -> bool {
    let mut within = fs::read_dir(folder).into_iter().flatten();
    !run_files(folder).is_empty() || within.any(|entry| !run_files(&entry.unwrap().path()).is_empty())
}

/// Starts a command that saves after every step, and waits for its first save.
fn start(folder: &Folder, arguments: &str, saves: &str) -> Child {
    let mut command = folder.command(&format!("{arguments} --checkpoint-every 0"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while !has_runs(&folder.path(saves)) {
        assert!(child.try_wait().unwrap().is_none(), "{arguments} ended with nothing saved");
        sleep(Duration::from_millis(1));
    }
    child
}

fn signal(child: &Child, signal: i32) {
    // SAFETY: this only sends a signal, to a child that has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL), "it had already finished");
}

#[test]
fn shards_outlive_one_that_is_killed_and_the_plain_command_gathers() {
    let folder = Folder::new();
    folder.write("space.toml", "rate = { low = 1e-4, high = 1e-2, log = true }");
    let command =
        job(&folder, "search toy.npz --folds 2 --seeds 1 --trials 10 --space space.toml -o out.toml");
    let doomed = start(&folder, &format!("{command} --shard 1/2"), "checkpoints");
    let mut survivor = folder.command(&format!("{command} --shard 2/2"));
    let survivor = std::thread::spawn(move || succeeds(&mut survivor));
    kill(doomed);
    assert_eq!(survivor.join().unwrap().json()["shard"], "2/2");
    assert!(!folder.path("out.toml").exists());

    let gathered = folder.run(&command);
    assert!(gathered.err.contains("resuming from"), "{}", gathered.err);
    assert_eq!(fs::read_dir(folder.path("checkpoints")).unwrap().count(), 0);
    assert_eq!(results(&gathered), results(&folder.run(&command)));
}

#[test]
fn the_same_command_resumes_after_a_kill_and_leaves_nothing_behind() {
    let folder = Folder::new();
    folder.write("space.toml", "rate = { low = 1e-4, high = 1e-2, log = true }");
    for (command, output) in [
        ("train toy.npz --members 2 -o out", true),
        ("cv toy.npz --folds 2 --seeds 2", false),
        ("search toy.npz --folds 2 --seeds 1 --trials 4 --space space.toml -o out", true),
    ] {
        let (command, written) = (job(&folder, command), || output.then(|| folder.read("out")));
        kill(start(&folder, &command, "checkpoints"));
        let (resumed, resumed_file) = (folder.run(&command), written());
        assert!(resumed.err.contains("resuming from"), "{}", resumed.err);
        assert_eq!(fs::read_dir(folder.path("checkpoints")).unwrap().count(), 0);

        let whole = folder.run(&format!("{command} --no-checkpoint"));
        assert!(results(&resumed) == results(&whole) && resumed_file == written(), "{command}");
    }
}

#[test]
fn ctrl_c_saves_and_says_how_to_go_on() {
    let folder = Folder::new();
    let command = job(&folder, "cv toy.npz --folds 2 --seeds 2");
    let child = start(&folder, &command, "checkpoints");
    signal(&child, libc::SIGINT);
    let output = child.wait_with_output().unwrap();
    let err = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.signal() == Some(libc::SIGINT) && err.contains("the same command resumes"),
        "{err}"
    );

    assert!(!folder.run(&format!("{command} --seed 1")).err.contains("resuming"));
    let whole = folder.run(&format!("{command} --no-checkpoint"));
    let resumed = folder.run(&command);
    assert!(!whole.err.contains("resuming") && resumed.err.contains("resuming"));
    assert_eq!(results(&resumed), results(&whole));
}

#[test]
fn a_folder_in_use_or_of_another_command_is_refused() {
    let folder = Folder::new();
    let command = job(&folder, "cv toy.npz --folds 2 --seeds 2 --checkpoint saved");
    let child = start(&folder, &command, "saved");
    signal(&child, libc::SIGSTOP);
    let second = folder.command(&command).output().unwrap();
    kill(child);
    let err = String::from_utf8(second.stderr).unwrap();
    assert!(second.status.code() == Some(1) && err.contains("in use by another process"), "{err}");

    folder.refuses(&format!("{command} --rate 0.01"), "saved is a checkpoint made by another command");
    folder.refuses(&job(&folder, "train toy.npz -o new --checkpoint saved"), "made by another command");
    folder.refuses(&job(&folder, "cv toy.npz --checkpoint ."), "holds files that are not a checkpoint");
    folder.refuses(&job(&folder, "cv toy.npz --checkpoint toy.npz"), "cannot create toy.npz");
    assert_eq!(results(&folder.run(&command)), results(&folder.run(&command)));
    assert_eq!(fs::read_dir(folder.path("saved")).unwrap().count(), 2 + 4);
}

#[test]
fn a_failing_write_keeps_the_last_checkpoint_and_the_work_goes_on() {
    let folder = Folder::new();
    let command = job(&folder, "train toy.npz -o model.safetensors --checkpoint saved");
    kill(start(&folder, &command, "saved"));
    let path = &run_files(&folder.path("saved"))[0];
    let before = fs::read(path).unwrap();

    // As on a full disk, every file fails part of the way through: the model too, at the very end.
    let program = folder.command(&format!("{command} --checkpoint-every 0"));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 8; exec "$@""#, "sh"]).current_dir(folder.path(""));
    let output = limited.arg(program.get_program()).args(program.get_args()).output().unwrap();
    let err = String::from_utf8(output.stderr).unwrap();
    assert_eq!(err.matches("goes on without a new checkpoint").count(), 1, "{err}");
    assert!(err.contains("error: cannot write model.safetensors"), "{err}");
    assert!(fs::read(path).unwrap() == before && fs::read_dir(folder.path("saved")).unwrap().count() == 3);

    assert!(succeeds(&mut folder.command(&command)).err.contains("resuming from saved"));
    folder.run(&job(&folder, "train toy.npz -o whole.safetensors"));
    assert!(folder.read("model.safetensors") == folder.read("whole.safetensors"));
}

//! Runs a program, and holds it to an exit status.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fmt};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::Cgroup;
use crate::signals::catch_the_ignored;
use crate::wait::comes_true;

/// A program that is about to run. It inherits none of the caller's `CGDEV_*` variables, nor `COLUMNS`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Invocation {
    words: Vec<OsString>,
    variables: Vec<(OsString, Option<OsString>)>,
    input: Vec<u8>,
    cgroup: Option<Cgroup>,
}

impl Invocation {
    /// A run of a program outside any sandbox.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let inherited =
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CGDEV_") || name == "COLUMNS");
        let variables = inherited.map(|(name, _)| (name, None)).collect();
        Self { words: vec![program.as_ref().into()], variables, input: Vec::new(), cgroup: None }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), Some(value.as_ref().into())));
        self
    }

    /// Unsets a variable.
    pub fn without_env(mut self, name: &str) -> Self {
        self.variables.push((name.into(), None));
        self
    }

    /// Gives it this on standard input, which is otherwise empty.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Starts it inside a cgroup.
    pub fn inside(self, cgroup: &Cgroup) -> Self {
        Self { cgroup: Some(cgroup.clone()), ..self }
    }

    /// Runs it through another program, such as `strace` or `unshare`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.splice(..0, wrapper.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// It as a plain command, for a test that needs pipes.
    #[track_caller]
    pub fn to_command(&self) -> Command {
        catch_the_ignored();
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(cgroup) = &self.cgroup {
            cgroup.enclose(&mut command);
        }
        command
    }

    /// Starts it in the background.
    #[track_caller]
    pub fn spawn(self) -> Background {
        // Unlike pipes, files never fill up, and can be read while a grandchild still has them open.
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(&self.input).and_then(|()| stdin.rewind()).unwrap();
        let shared = |file: &File| Stdio::from(file.try_clone().unwrap());
        let line = format!("{:?}", self.words);
        match self.to_command().stdin(stdin).stdout(shared(&stdout)).stderr(shared(&stderr)).spawn() {
            Ok(child) => Background { line, child, stdout, stderr },
            Err(error) => panic!("cannot start {line}: {error}"),
        }
    }

    /// What it prints on a terminal that is so wide.
    #[track_caller]
    pub fn on_terminal(&self, columns: u16) -> String {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut child = self.to_command().stdout(pty.slave).stderr(Stdio::null()).spawn().unwrap();
        let mut printed = Vec::new();
        // It ends with `EIO`, once the other side is closed.
        let _ = File::from(pty.master).read_to_end(&mut printed);
        child.wait().unwrap();
        String::from_utf8(printed).unwrap()
    }

    /// Runs it to its end, whatever that is.
    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it, and fails unless it exits with this status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        self.output().exited(code)
    }

    /// Runs it, and fails unless it succeeds.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.exits(0)
    }

    /// Runs it with `--json` as its last argument, fails unless it succeeds, and parses what it printed.
    #[track_caller]
    pub fn json(self) -> Value {
        self.arg("--json").ok().json()
    }
}

/// A running program. Dropping it kills the program.
#[derive(Debug)]
pub struct Background {
    line: String,
    child: Child,
    stdout: File,
    stderr: File,
}

impl Background {
    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(self.pid(), signal).unwrap();
        }
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Waits until it has printed this, on either stream.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let printed = |this: &Self| this.stdout().contains(text) || this.stderr().contains(text);
        comes_true(|| printed(self) || !self.is_running());
        assert!(printed(self), "{} never printed {text:?}:\n{}{}", self.line, self.stdout(), self.stderr());
    }

    /// Where it has logged that it serves its metrics.
    #[track_caller]
    pub fn metrics_address(&self) -> String {
        let log = self.stderr();
        let before = log.split_once("/metrics").and_then(|(before, _)| before.rsplit_once("http://"));
        before.expect("it serves no metrics").1.to_owned()
    }

    /// Its whole answer to an HTTP request there.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(self.metrics_address()).unwrap(), String::new());
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes())
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// The value of a series, such as `cgdev_denials_total{verdict="denied"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Waits until it has ended.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        assert!(comes_true(|| !self.is_running()), "{} hangs:\n{}{}", self.line, self.stdout(), self.stderr());
        Output {
            line: self.line.clone(),
            status: self.child.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Reads without moving the offset, which the program shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How a program ended. As text it is the command, the status and both streams.
#[derive(Clone, Debug)]
pub struct Output {
    line: String,
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Its exit status as a shell gives it: 128 plus the signal, if one ended it.
    pub fn code(&self) -> i32 {
        self.status.code().unwrap_or_else(|| 128 + self.status.signal().unwrap_or_default())
    }

    /// Fails unless its [`code`](Self::code) is this.
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(self.code() == code, "expected exit status {code} of {self}");
        self
    }

    /// Fails unless it printed this, on either stream.
    #[track_caller]
    pub fn says(self, text: impl AsRef<str>) -> Self {
        assert!(self.has(text.as_ref()), "expected {:?} from {self}", text.as_ref());
        self
    }

    /// Fails if it printed this, on either stream.
    #[track_caller]
    pub fn omits(self, text: impl AsRef<str>) -> Self {
        assert!(!self.has(text.as_ref()), "did not expect {:?} from {self}", text.as_ref());
        self
    }

    /// Its standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }

    fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n--- stdout\n{}--- stderr\n{}", self.line, self.status, self.stdout, self.stderr)
    }
}

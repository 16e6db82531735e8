//! The command, as a user runs it.

mod manual;
mod measuring;
mod rules;
mod settings;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A user with an empty home, which is also the working folder, and no site file.
struct User(TempDir);

/// What the command printed, and whether it succeeded.
#[derive(Debug)]
struct Said {
    success: bool,
    out: String,
    errors: String,
}

impl User {
    fn new() -> Self {
        let user = Self(tempfile::tempdir().unwrap());
        user.write("site.toml", "");
        user
    }

    fn home(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.home().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.home().join(name)).unwrap()
    }

    /// `settings` are variables without their `TIERCOLL_`.
    fn command(&self, settings: &[(&str, &str)], arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tiercoll"));
        command.env_clear().env("HOME", self.home()).env("TIERCOLL_SITE_FILE", "site.toml");
        command.envs(settings.iter().map(|(name, value)| (format!("TIERCOLL_{name}"), value)));
        command.current_dir(self.home()).args(arguments.split(' '));
        command
    }

    fn run(&self, settings: &[(&str, &str)], arguments: &str) -> Said {
        let output = self.command(settings, arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Said { success: output.status.success(), out: text(output.stdout), errors: text(output.stderr) }
    }
}

impl Said {
    /// The output of a run that succeeded in silence.
    #[track_caller]
    fn output(self) -> String {
        assert!(self.success && self.errors.is_empty(), "{self:?}");
        self.out
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.output()).unwrap()
    }

    /// The one message of a run that failed.
    #[track_caller]
    fn complaint(self) -> String {
        assert!(!self.success && self.errors.matches("tiercoll: ").count() == 1, "{self:?}");
        self.errors
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("{part:?} is missing, or out of order, in:\n{text}"))
            .1;
    }
}

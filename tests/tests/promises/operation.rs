//! What a caller can ask for, in terms that the command, the library and the daemon all take.
//!
//! Cgroups are named from the sandbox's root, so that one operation fits every sandbox.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// `true` allows, as the default and in each rule.
    Set {
        default: bool,
        rules: Vec<(bool, String)>,
        persist: bool,
    },
    Edit {
        allow: bool,
        device: String,
        owner: String,
    },
    Remove {
        owner: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Changes, each with its cgroup. The command takes only one.
    Batch(Vec<(String, Change)>),
    Claim {
        cgroup: String,
        request: String,
        id: String,
    },
    Release(String),
    Adopt(String),
    Recover,
    Verify,
    Repair,
}

/// How an operation ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The command's exit status, or the one that it would have had.
    pub code: i32,
    pub text: String,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.text.split_whitespace().collect();
        write!(f, "status {} ({:.400})", self.code, words.join(" "))
    }
}

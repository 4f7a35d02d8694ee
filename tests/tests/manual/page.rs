//! Runs the commands that a page of the manual shows.
//!
//! In a `console` block, `$ ` starts a command, and the lines after it are its output, with `…` for any text. A command
//! that is shown with no output has to succeed, as has each line of an `sh` block. Comments in the page add to that:
//!
//! | Comment | Means |
//! |---|---|
//! | `<!-- given: COMMAND -->` | Run this here, unseen by the reader. |
//! | `<!-- file: PATH -->` | Write the next block to this file. |
//! | `<!-- not run: REASON -->` | Leave the next block out. |
//! | `<!-- run by FILE -->` | That test takes the next block from the page, or `.ci/run` has its commands. |
//! | `<!-- install-test: NAME -->` | `cargo xtask install-test package` runs the next block. |

use cgdev_tests::Invocation;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

/// Follows the output of each command, with its exit status.
const END: &str = "@@status=";

/// A fenced block of code.
#[derive(Default)]
pub struct Block {
    /// The comments since the block before.
    pub marks: Vec<String>,
    pub language: String,
    pub text: String,
}

/// A command, and the output that the page shows for it.
pub struct Step {
    pub command: String,
    shown: String,
}

/// The blocks of a page, in order.
pub fn blocks(page: &str) -> Vec<Block> {
    let (mut blocks, mut next) = (Vec::new(), Block::default());
    for event in Parser::new(page) {
        match event {
            Event::Html(html) => {
                let comment = html.trim().strip_prefix("<!--").and_then(|rest| rest.strip_suffix("-->"));
                next.marks.extend(comment.map(|text| text.trim().to_owned()));
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => next.language = language.into_string(),
            Event::Text(text) if !next.language.is_empty() => next.text += &text,
            Event::End(TagEnd::CodeBlock) => blocks.push(std::mem::take(&mut next)),
            _ => {}
        }
    }
    blocks
}

impl Block {
    /// Whether a mark says why this is not run with its page.
    pub fn is_excused(&self) -> bool {
        let excuses = ["not run: ", "run by ", "install-test: "];
        self.marks.iter().any(|mark| excuses.iter().any(|excuse| mark.starts_with(excuse)))
    }

    /// The commands that it shows. A block in another language than the shell's has none.
    pub fn commands(&self) -> Vec<Step> {
        let (text, mut steps) = (self.text.replace("\\\n", ""), Vec::<Step>::new());
        for line in text.lines() {
            match (&*self.language, line.strip_prefix("$ ")) {
                ("sh" | "bash" | "shell", _) => steps.push(Step::quiet(line)),
                ("console", Some(command)) => steps.push(Step::quiet(command)),
                ("console", None) => {
                    steps.last_mut().expect("a console block starts with `$ `").shown += &format!("{line}\n")
                }
                _ => {}
            }
        }
        steps
    }

    fn steps(&self) -> Vec<Step> {
        let marked = self.marks.iter().filter_map(|mark| match mark.split_once(": ") {
            Some(("given", command)) => Some(Step::quiet(command)),
            Some(("file", path)) => {
                Some(Step::quiet(&format!("install -D -m 644 /dev/stdin {path} <<'END'\n{}END", self.text)))
            }
            _ if self.is_excused() => None,
            _ => panic!("`{mark}` is no mark, and may have been meant to keep its block from running"),
        });
        marked.chain(if self.is_excused() { Vec::new() } else { self.commands() }).collect()
    }
}

impl Step {
    fn quiet(command: &str) -> Self {
        Self { command: command.to_owned(), shown: String::new() }
    }
}

/// Runs a page in one shell, given as a run of `bash`. The error tells of the first command that differs.
pub fn run(page: &str, bash: Invocation) -> Result<(), String> {
    let steps: Vec<_> = blocks(page).iter().flat_map(Block::steps).collect();
    assert!(!steps.is_empty(), "the page shows no command");
    // `$?` is put back, for a page that shows it.
    let script: String =
        steps.iter().map(|step| format!("{}\ns=$?; echo {END}$s; (exit $s)\n", step.command)).collect();
    let transcript = bash.env("LC_ALL", "C").args(["-c", &format!("exec 2>&1\n{script}")]).output();

    let mut rest = transcript.stdout.as_str();
    for Step { command, shown } in steps {
        let (printed, after) = rest.split_once(END).ok_or(format!("the shell ended at `{command}`: {transcript}"))?;
        let status;
        (status, rest) = after.split_once('\n').unwrap();
        if !(if shown.is_empty() { status == "0" } else { fits(shown.trim(), printed.trim()) }) {
            return Err(format!("`{command}` exited {status} and printed:\n{printed}\nThe page shows:\n{shown}"));
        }
    }
    Ok(())
}

/// Whether the text is the pattern, in which `…` stands for anything.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('…') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).filter_map(|at| text.get(at..)).any(|rest| fits(pattern, rest))
}

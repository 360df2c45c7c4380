//! A sweep file in the making, with a comment for each key.

use std::fmt;
use std::path::{Path, PathBuf};

use sedcoord_sweep::{Data, Missing, Source};
use serde_json::{Value, json};

/// In the order in which they are written. The first holds the keys that are in none.
const TABLES: [&str; 11] = [
    "",
    "data",
    "features",
    "model",
    "extractors",
    "embedding",
    "train",
    "augment",
    "postprocess",
    "metrics",
    "space",
];
const COMMENT_COLUMN: usize = 28;

/// The text of a sweep file, which [`fmt::Display`] gives.
#[derive(Clone)]
pub struct Draft {
    /// Absolute.
    pub(super) path: PathBuf,
    heading: Vec<String>,
    lines: Vec<Line>,
}

#[derive(Clone)]
struct Line {
    key: String,
    value: Value,
    comment: String,
    /// Otherwise it is commented out.
    is_set: bool,
}

impl Draft {
    /// For the file at `path`, which is absolute. The sweep's name is as near to `name` as a name may be.
    pub(super) fn new(path: &Path, name: &str) -> Self {
        let words = name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        let name: String = Vec::from_iter(words).join("-").chars().take(40).collect();
        let mut draft = Self { path: path.to_owned(), heading: Vec::new(), lines: Vec::new() };
        draft.set("name", if name.is_empty() { "sweep" } else { &name }, "what commands call this sweep");
        draft
    }

    /// Adds a line to the comment at the top.
    pub(super) fn head(&mut self, line: impl Into<String>) {
        self.heading.push(line.into());
    }

    /// Writes the dotted `key`, in place of any earlier line for it.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>, comment: &str) {
        let line =
            Line { key: key.to_owned(), value: value.into(), comment: comment.to_owned(), is_set: true };
        match self.lines.iter_mut().find(|line| line.key == key) {
            Some(earlier) => *earlier = line,
            None => self.lines.push(line),
        }
    }

    /// Writes the dotted `key` as a comment, unless it has a line.
    pub(super) fn suggest(&mut self, key: &str, value: impl Into<Value>, comment: &str) {
        if self.lines.iter().all(|line| line.key != key) {
            self.lines.push(Line {
                key: key.to_owned(),
                value: value.into(),
                comment: comment.to_owned(),
                is_set: false,
            });
        }
    }

    /// An absolute path as the file gives it: relative where it is within the file's folder.
    pub(super) fn written(&self, path: &Path) -> Value {
        let within = self
            .path
            .parent()
            .and_then(|folder| path.strip_prefix(folder).ok())
            .filter(|path| !path.starts_with("~"));
        json!(within.map_or(path, |path| if path == "" { Path::new(".") } else { path }).to_string_lossy())
    }

    /// Writes where the sets are.
    pub(super) fn set_data(&mut self, data: &Data) {
        if let Some(root) = &data.root {
            self.set("data.root", self.written(root), "in DESED's layout");
        }
        for (key, pool, comment) in [
            ("data.strong", &data.strong, "training clips with timed events"),
            ("data.weak", &data.weak, "training clips with tags"),
            ("data.unlabeled", &data.unlabeled, "training clips without labels"),
            ("data.validation", &data.validation, "picks the best epoch, and ranks the trials"),
        ] {
            match pool.as_deref() {
                None => {}
                Some([]) => self.set(key, json!([]), "there is no such set"),
                Some([source]) => self.set(key, self.source(source), comment),
                Some(sources) => {
                    self.set(key, Vec::from_iter(sources.iter().map(|source| self.source(source))), comment)
                }
            }
        }
        for (name, source) in &data.tests {
            self.set(&format!("data.tests.{name}"), self.source(source), "scored, but never used to choose");
        }
        if !data.has(&data.validation) {
            let comment = "of the strong recordings, or of their groups, held out to pick the best epoch";
            self.set("data.validation_share", data.validation_share, comment);
        }
        if data.test_share > 0.0 {
            self.set(
                "data.test_share",
                data.test_share,
                "of the strong recordings, held out as the test set `held_out`",
            );
        }
        if data.root.is_some() {
            let write = if data.audioset_strong { Self::set } else { Self::suggest };
            write(self, "data.audioset_strong", true, "also train on AudioSet's strong labels");
        }
        let write = if data.missing == Missing::Skip { Self::set } else { Self::suggest };
        write(self, "data.missing", "skip", "leave out clips whose audio is missing, and count them");
    }

    fn source(&self, source: &Source) -> Value {
        let Source { audio, labels, durations, .. } = source;
        // A path that is not UTF-8 has no JSON, so the paths are written apart.
        let mut entries = json!(Source::default().with_options(source.options()));
        for (key, path) in
            [("audio", Some(audio)), ("labels", labels.as_ref()), ("durations", durations.as_ref())]
        {
            entries[key] = json!(path.map(|path| self.written(path)));
        }
        entries
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.heading.iter().try_for_each(|line| writeln!(out, "{}", comment(line).trim_end()))?;
        for table in TABLES {
            let in_table = |line: &&Line| line.key.split_once('.').unwrap_or_default().0 == table;
            let lines = Vec::from_iter(self.lines.iter().filter(in_table));
            // Other tables are harmless when empty, and then a key need only lose its `#`.
            let is_off = table == "embedding" && !lines.iter().any(|line| line.is_set);
            if !table.is_empty() && !lines.is_empty() {
                writeln!(out, "\n{}[{table}]", if is_off { "# " } else { "" })?;
            }
            for line in lines {
                let key = line.key.split_once('.').map_or(&*line.key, |(_, key)| key);
                let text = format!("{}{key} = {}", if line.is_set { "" } else { "# " }, toml(&line.value));
                match &line.comment {
                    none if none.is_empty() => writeln!(out, "{text}")?,
                    long if text.len() > 2 * COMMENT_COLUMN => writeln!(out, "{}\n{text}", comment(long))?,
                    short => writeln!(out, "{text:COMMENT_COLUMN$}  {}", comment(short))?,
                }
            }
        }
        Ok(())
    }
}

fn comment(text: &str) -> String {
    format!("# {}", text.replace(char::is_control, " "))
}

/// JSON's numbers and strings are TOML's too, but for one control character.
fn toml(value: &Value) -> String {
    let entry = |(key, value): (&String, &Value)| {
        let is_bare = key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        format!("{} = {}", if is_bare { key.clone() } else { toml(&json!(key)) }, toml(value))
    };
    match value {
        Value::Object(entries) => format!("{{ {} }}", Vec::from_iter(entries.iter().map(entry)).join(", ")),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            format!("[\n{}]", String::from_iter(items.iter().map(|item| format!("    {},\n", toml(item)))))
        }
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(toml)).join(", ")),
        plain => plain.to_string().replace('\x7f', "\\u007f"),
    }
}

//! A rank's log: its beginning and its latest part, however much the rank writes.

use std::collections::VecDeque;

/// The beginning says how the task was set up, and the end why it failed.
const HEAD_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 768 << 10;
/// Around the number of bytes that are missing between the two.
const GAP: [&str; 2] = ["\n[sedcoord left out ", " bytes]\n"];

/// Collects a log, of which it keeps a mebibyte.
#[derive(Debug, Default)]
pub struct BoundedLog {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    written: u64,
}

impl BoundedLog {
    /// Appends `bytes`.
    pub fn push(&mut self, bytes: &[u8]) {
        self.written += bytes.len() as u64;
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    /// How many bytes have been pushed, kept or not.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// The file that is stored.
    pub fn to_file(&self) -> Vec<u8> {
        let missing = self.written - (self.head.len() + self.tail.len()) as u64;
        let (older, newer) = self.tail.as_slices();
        [&self.head, gap(missing).as_bytes(), older, newer].concat()
    }
}

/// What `file` adds for a reader who has had the first `seen` bytes that the rank wrote. Advances `seen`.
pub fn unseen(file: &[u8], seen: &mut u64) -> Vec<u8> {
    let (head, rest) = file.split_at(file.len().min(HEAD_BYTES));
    // Only a file with a gap is longer than its two parts.
    let (note, tail) = rest.split_at(rest.len().saturating_sub(TAIL_BYTES));
    let missing = String::from_utf8_lossy(note).trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>();
    let mut new = Vec::new();
    for (start, part) in [(0, head), (missing.unwrap_or(0).saturating_add(head.len() as u64), tail)] {
        new.extend(gap(start.saturating_sub(*seen)).bytes());
        new.extend(part.get(seen.saturating_sub(start) as usize..).unwrap_or_default());
        *seen = start.saturating_add(part.len() as u64).max(*seen);
    }
    new
}

fn gap(missing: u64) -> String {
    if missing == 0 { String::new() } else { format!("{}{missing}{}", GAP[0], GAP[1]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(length: usize) -> Vec<u8> {
        (0..length).map(|index| (index % 251) as u8).collect()
    }

    #[test]
    fn a_long_log_keeps_its_ends_and_says_what_is_missing() {
        let (text, mut log) = (text(HEAD_BYTES + TAIL_BYTES + 5000), BoundedLog::default());
        text.chunks(70_001).for_each(|chunk| log.push(chunk));
        let note = b"\n[sedcoord left out 5000 bytes]\n";
        assert!(log.to_file() == [&text[..HEAD_BYTES], note, &text[HEAD_BYTES + 5000..]].concat());
        assert!(unseen(&log.to_file(), &mut 0) == log.to_file());
    }

    #[test]
    fn a_follower_that_keeps_up_gets_every_byte_once() {
        for stride in [HEAD_BYTES - 1, HEAD_BYTES, TAIL_BYTES] {
            let (text, mut log, mut seen, mut read) = (text(3 << 20), BoundedLog::default(), 0, Vec::new());
            let mut older = Vec::new();
            for chunk in text.chunks(stride) {
                log.push(chunk);
                read.extend(unseen(&log.to_file(), &mut seen));
                assert!(unseen(&std::mem::replace(&mut older, log.to_file()), &mut seen).is_empty());
            }
            assert!(read == text, "{stride}");
        }
    }
}

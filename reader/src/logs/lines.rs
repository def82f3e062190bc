//! Puts an app's lines together from the records of a CRI log: `TIME STREAM TAG TEXT`, where the tag `P` marks a part.

/// Patterns see this much of a line.
const MOST_LINE_BYTES: usize = 16 * 1024;
/// The time, the stream and the tag take less.
const HEAD_BYTES: usize = 64;

pub struct Line<'a> {
    /// As RFC 3339. It is parsed only for a line that matches.
    pub time: &'a [u8],
    pub text: &'a [u8],
}

#[derive(Debug, Default)]
pub struct Lines {
    /// The start of a record whose end has not been read yet.
    record: Vec<u8>,
    /// The parts so far of a line on stdout, and of one on stderr.
    parts: [Vec<u8>; 2],
}

fn append(kept: &mut Vec<u8>, more: &[u8], limit: usize) {
    kept.extend_from_slice(&more[..more.len().min(limit.saturating_sub(kept.len()))]);
}

impl Lines {
    pub fn push(&mut self, bytes: &[u8], mut each: impl FnMut(Line)) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let text = piece.strip_suffix(b"\n");
            append(&mut self.record, text.unwrap_or(piece), HEAD_BYTES + MOST_LINE_BYTES);
            if text.is_some() {
                self.take_record(&mut each);
                self.record.clear();
            }
        }
    }

    fn take_record(&mut self, each: &mut impl FnMut(Line)) {
        let mut fields = self.record.splitn(4, |byte| *byte == b' ');
        let (Some(time), Some(stream), Some(tag)) = (fields.next(), fields.next(), fields.next()) else { return };
        let line = &mut self.parts[usize::from(stream == b"stderr")];
        append(line, fields.next().unwrap_or_default(), MOST_LINE_BYTES);
        if !tag.starts_with(b"P") {
            // A terminal ends each line with a carriage return too.
            each(Line { time, text: line.strip_suffix(b"\r").unwrap_or(line) });
            line.clear();
        }
    }
}

//! A log's file or pipe, in which two records never share a line.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

/// How long a file must stay unchanged for its unfinished last line to count as abandoned.
const SETTLE: Duration = Duration::from_millis(20);

/// A write can stop in the middle of a line, as it does when the disk fills up. That part of the line is
/// then cut off again. Where that is impossible, as in a pipe, the line is finished before the next begins.
pub struct LineFile {
    file: File,
    /// The end of a line that has been begun.
    unfinished: Vec<u8>,
}

/// A write that failed.
pub struct Unwritten {
    /// How many lines are lost.
    pub lines: u64,
    pub cause: io::Error,
}

impl LineFile {
    /// Opens `path` for appending. If an earlier process left its last line unfinished, that line is ended.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().create(true).append(true).open(path)?;
        let is_unfinished = ends_within_a_line(&file, path).unwrap_or(false);
        Ok(Self { file, unfinished: if is_unfinished { b"\n".into() } else { Vec::new() } })
    }

    /// Writes to standard output or standard error.
    pub fn of_stream(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self { file: stream.as_fd().try_clone_to_owned()?.into(), unfinished: Vec::new() })
    }

    /// Goes on in `next`, unless that is the same file.
    pub fn switch_to(&mut self, next: Self) {
        let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
        if identity(&self.file).is_none_or(|own| Some(own) != identity(&next.file)) {
            *self = next;
        }
    }

    /// `text` is whole lines.
    pub fn write_lines(&mut self, text: &[u8]) -> Result<(), Unwritten> {
        let lost = |text: &[u8], cause| Unwritten {
            lines: memchr::memchr_iter(b'\n', text).count() as u64,
            cause,
        };
        if let Err((written, cause)) = write_counting(&self.file, &self.unfinished) {
            self.unfinished.drain(..written);
            return Err(lost(text, cause));
        }
        self.unfinished.clear();
        let Err((written, cause)) = write_counting(&self.file, text) else { return Ok(()) };
        let (done, rest) = text.split_at(written);
        let begun = done.iter().rev().take_while(|&&byte| byte != b'\n').count();
        if begun > 0 && self.cut_off(begun as u64).is_none() {
            let line = rest.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
            self.unfinished = line.into();
        }
        Err(lost(&rest[self.unfinished.len()..], cause))
    }

    /// Takes back the last `bytes` that were written, unless another process has written since.
    fn cut_off(&mut self, bytes: u64) -> Option<()> {
        let end = self.file.stream_position().ok()?;
        self.file.metadata().ok().filter(|file| file.is_file() && file.len() == end)?;
        let line_start = end.checked_sub(bytes)?;
        self.file.set_len(line_start).ok()?;
        self.file.seek(io::SeekFrom::Start(line_start)).ok().map(drop)
    }
}

/// Each call must bring whole lines.
impl Write for LineFile {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.write_lines(text).map(|()| text.len()).map_err(|unwritten| unwritten.cause)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// As `write_all`, but an error comes with the number of bytes that were written before it.
fn write_counting(mut file: &File, bytes: &[u8]) -> Result<(), (usize, io::Error)> {
    let mut written = 0;
    while written < bytes.len() {
        match file.write(&bytes[written..]) {
            Ok(0) => return Err((written, ErrorKind::WriteZero.into())),
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err((written, error)),
        }
    }
    Ok(())
}

fn ends_within_a_line(file: &File, path: &Path) -> io::Result<bool> {
    let before = file.metadata()?;
    if !before.is_file() || before.len() == 0 {
        return Ok(false);
    }
    let mut last = [0];
    File::open(path)?.read_exact_at(&mut last, before.len() - 1)?;
    if last == *b"\n" {
        return Ok(false);
    }
    // In an upgrade, the old process may be in the middle of a write.
    std::thread::sleep(SETTLE);
    Ok(file.metadata()?.len() == before.len())
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_line_that_a_stream_took_in_part_is_finished_before_the_next() {
        let (writer, mut reader) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        reader.set_nonblocking(true).unwrap();
        let mut file = LineFile::of_stream(&writer).unwrap();
        let line = "x".repeat(1_008) + "\n";
        let lost = file.write_lines(line.repeat(10_000).as_bytes()).err().unwrap().lines as usize;

        let mut received = Vec::new();
        reader.read_to_end(&mut received).unwrap_err();
        assert!(!received.ends_with(b"\n"));
        assert!(file.write_lines(b"next\n").is_ok());
        reader.read_to_end(&mut received).unwrap_err();
        assert!(received == (line.repeat(10_000 - lost) + "next\n").as_bytes());
    }
}

//! Reads the files of one container's log in order, as the kubelet rotates them.
//!
//! The runtime writes to `N.log`, where N counts the container's restarts. The kubelet renames that to `N.log.TIME`,
//! compresses it at the next rotation, and later removes it.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use idlefirst_core::objects::time::{Moment, parse_moment};

pub enum Next {
    Bytes(usize),
    /// Lines were rotated away before they could be read.
    Gap,
    End,
}

#[derive(Debug)]
enum Open {
    Plain(File),
    Compressed(Box<GzDecoder<File>>),
}

impl Open {
    fn new(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let is_compressed = path.extension().is_some_and(|extension| extension == "gz");
        Ok(if is_compressed { Self::Compressed(GzDecoder::new(file).into()) } else { Self::Plain(file) })
    }

    fn read(&mut self, piece: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(piece),
            Self::Compressed(file) => file.read(piece),
        }
    }
}

#[derive(Debug)]
pub struct LogFiles {
    live_path: PathBuf,
    /// The files that have yet to be read to their end, the oldest first. They stay readable when they are removed.
    unread: VecDeque<Open>,
    /// Of the last of those.
    live_inode: u64,
}

impl LogFiles {
    /// Begins at the oldest line of the container's latest life.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let life = |entry: io::Result<fs::DirEntry>| {
            entry.ok()?.file_name().to_str()?.strip_suffix(".log")?.parse::<u32>().ok()
        };
        let latest = fs::read_dir(folder)?.filter_map(life).max().ok_or(io::ErrorKind::NotFound)?;
        let mut files =
            Self { live_path: folder.join(format!("{latest}.log")), unread: VecDeque::new(), live_inode: 0 };
        files.queue(&files.rotated()?)?;
        Ok(files)
    }

    /// None if the log has never been rotated.
    pub fn first_rotated_line(&self) -> io::Result<Option<Moment>> {
        let Some(oldest) = self.rotated()?.into_iter().next() else { return Ok(None) };
        let mut start = [0; 64];
        let length = Open::new(&oldest)?.read(&mut start)?;
        Ok(String::from_utf8_lossy(&start[..length]).split(' ').next().and_then(|time| parse_moment(time).ok()))
    }

    pub fn read(&mut self, piece: &mut [u8]) -> io::Result<Next> {
        loop {
            let length = self.unread.front_mut().map_or(Ok(0), |file| file.read(piece))?;
            if length > 0 {
                return Ok(Next::Bytes(length));
            }
            if self.unread.len() > 1 {
                self.unread.pop_front();
                continue;
            }
            // The runtime writes to the renamed file until it has made the new one.
            if fs::metadata(&self.live_path).ok().is_none_or(|live| live.ino() == self.live_inode) {
                return Ok(Next::End);
            }
            let rotated = self.rotated()?;
            let is_ours = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.ino() == self.live_inode);
            match rotated.iter().position(is_ours) {
                Some(ours) => self.queue(&rotated[ours + 1..])?,
                None => {
                    self.unread.clear();
                    self.queue(&[])?;
                    return Ok(Next::Gap);
                }
            }
        }
    }

    /// The oldest first.
    fn rotated(&self) -> io::Result<Vec<PathBuf>> {
        let prefix = format!("{}.", self.live_path.display());
        let all = fs::read_dir(self.live_path.parent().unwrap_or(&self.live_path))?.flatten().map(|entry| entry.path());
        let mut rotated: Vec<_> = all.filter(|path| path.to_string_lossy().starts_with(&prefix)).collect();
        rotated.retain(|path| path.extension().is_some_and(|extension| extension != "tmp"));
        rotated.sort();
        // For a moment a file is there both plain and compressed.
        rotated.dedup_by(|compressed, plain| compressed.with_extension("") == *plain);
        Ok(rotated)
    }

    fn queue(&mut self, rotated: &[PathBuf]) -> io::Result<()> {
        let live = File::open(&self.live_path)?;
        let rotated = rotated.iter().map(|path| Open::new(path)).collect::<io::Result<Vec<_>>>()?;
        self.live_inode = live.metadata()?.ino();
        self.unread.extend(rotated.into_iter().chain([Open::Plain(live)]));
        Ok(())
    }
}

//! The state directory, and small files in it that are replaced whole.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ChannelId;
use crate::small_file;
use crate::suspects::error_log::stable_hash;

const FORMAT: u32 = 1;
const LARGEST_MIB: u64 = 256;

/// Where saved rows and checkpoints live. It comes into being at the first write.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        StateDir(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }
}

/// Creates a directory and its missing parents, private and durable.
pub(super) fn create_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let path = std::path::absolute(path)?;
    if let Some(parent) = path.parent() {
        create_directory(parent)?;
    }
    // Recursive only so that losing a race to another process is no error.
    DirBuilder::new()
        .mode(0o700)
        .recursive(true)
        .create(&path)?;
    sync_parent(&path)
}

/// Makes a file's name as durable as its contents.
pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

/// A value that outlives the process. After a crash it is the old or the new one, never a mixture.
pub struct Checkpoint<T> {
    path: PathBuf,
    scope: ChannelId,
    value: PhantomData<fn() -> T>,
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct Contents<'a> {
    format: u32,
    scope: ChannelId,
    #[serde(borrow)]
    state: &'a RawValue,
    crc32: u32,
}

impl<T: Serialize + DeserializeOwned> Checkpoint<T> {
    /// `kind` begins the file's name. A value about a whole server takes the empty channel.
    ///
    /// If the replica has a file under each of several names, this is the newest. The next one
    /// has its turn once that is removed.
    pub fn new(directory: &StateDir, kind: &str, scope: &ChannelId) -> Self {
        let newest = Self::existing(directory, kind, scope).max_by_key(|(written, _)| *written);
        newest.map_or_else(|| Self::at(directory, kind, scope), |(_, file)| file)
    }

    /// For a record of progress. One that was begun anew under another name may have left a gap,
    /// so it serves only if there is none under the name that the replica had first.
    pub fn earliest(directory: &StateDir, kind: &str, scope: &ChannelId) -> Self {
        let first = Self::existing(directory, kind, scope).next();
        first.map_or_else(|| Self::at(directory, kind, scope), |(_, file)| file)
    }

    fn existing(
        directory: &StateDir,
        kind: &str,
        scope: &ChannelId,
    ) -> impl Iterator<Item = (SystemTime, Self)> {
        scope.as_stored().filter_map(move |scope| {
            let file = Self::at(directory, kind, &scope);
            Some((file.path.metadata().ok()?.modified().ok()?, file))
        })
    }

    fn at(directory: &StateDir, kind: &str, scope: &ChannelId) -> Self {
        let owner = stable_hash(&[&scope.replica, &scope.channel]);
        Checkpoint {
            path: directory.path().join(format!("{kind}-{owner:016x}.json")),
            scope: scope.clone(),
            value: PhantomData,
        }
    }

    pub fn load(&self) -> Result<Option<T>> {
        Self::read(&self.path, Some(&self.scope))
    }

    /// The values of a kind, whichever replicas they belong to.
    pub fn load_all(directory: &StateDir, kind: &str) -> Result<Vec<T>> {
        let unreadable = || format!("cannot list {}", directory.path().display());
        let entries = match fs::read_dir(directory.path()) {
            // The first write says what is wrong with such a path.
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
            entries => entries.with_context(unreadable)?,
        };
        let mut values = Vec::new();
        for entry in entries {
            let entry = entry.with_context(unreadable)?;
            let name = entry.file_name();
            let stem = name.to_str().and_then(|it| it.strip_suffix(".json"));
            if stem
                .and_then(|it| it.rsplit_once('-'))
                .is_some_and(|it| it.0 == kind)
            {
                values.extend(Self::read(&entry.path(), None)?);
            }
        }
        Ok(values)
    }

    fn read(file: &Path, scope: Option<&ChannelId>) -> Result<Option<T>> {
        let path = file.display();
        let damaged = || format!("{path} is damaged; delete it to go on without it");
        let bytes = match small_file::read(file, LARGEST_MIB) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(error).with_context(damaged);
            }
            Err(error) if error.kind() == NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {path}"))?,
        };
        // The parser's own messages quote what they find, at any length.
        let Versioned { format } = serde_json::from_slice(&bytes).ok().with_context(damaged)?;
        if format != FORMAT {
            bail!("{path} has format {format}, which needs a newer release of this program");
        }
        let contents: Contents = serde_json::from_slice(&bytes).ok().with_context(damaged)?;
        let state = contents.state.get();
        if crc32fast::hash(state.as_bytes()) != contents.crc32
            || scope.is_some_and(|it| !it.includes(&contents.scope))
        {
            bail!(damaged());
        }
        serde_json::from_str(state).ok().with_context(damaged)
    }

    pub fn store(&self, value: &T) -> Result<()> {
        let state = serde_json::value::to_raw_value(value)?;
        let mut bytes = serde_json::to_vec(&Contents {
            format: FORMAT,
            scope: self.scope.clone(),
            state: &state,
            crc32: crc32fast::hash(state.get().as_bytes()),
        })?;
        bytes.push(b'\n');
        self.replace(&bytes)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 > LARGEST_MIB << 20 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let directory = self.path.with_file_name("");
        let directory = Path::new(".").join(directory);
        create_directory(&directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        sync_parent(&self.path)
    }

    pub fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed.and_then(|()| sync_parent(&self.path)),
        }
        .with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::model::ReplicaName;

    fn checkpoint(directory: &Path, replica: &str) -> Checkpoint<Vec<u32>> {
        Checkpoint::new(
            &StateDir::new(directory),
            "test",
            &ChannelId::new(replica, ""),
        )
    }

    #[test]
    fn a_value_is_private_and_belongs_to_one_replica() {
        let home = tempfile::tempdir().unwrap();
        let directory = home.path().join("state");
        let ours = checkpoint(&directory, "a");
        assert_eq!(ours.load().unwrap(), None);
        assert!(!directory.exists());

        ours.store(&vec![1]).unwrap();
        ours.store(&vec![2]).unwrap();
        assert_eq!(ours.load().unwrap(), Some(vec![2]));
        assert_eq!(checkpoint(&directory, "b").load().unwrap(), None);
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&directory), mode(&ours.path)), (0o700, 0o600));

        ours.remove().unwrap();
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }

    #[test]
    fn no_value_under_another_name_of_the_replica_is_lost() {
        let home = tempfile::tempdir().unwrap();
        let (present, others) = ("a".into(), ["b".into()].into());
        let scope = ChannelId::new(ReplicaName { present, others }, "");
        let state = StateDir::new(home.path());
        let note = || Checkpoint::<Vec<u32>>::new(&state, "test", &scope);
        let progress = || Checkpoint::<Vec<u32>>::earliest(&state, "test", &scope);

        checkpoint(home.path(), "b").store(&vec![2]).unwrap();
        assert_eq!(progress().load().unwrap(), Some(vec![2]));
        let older = checkpoint(home.path(), "a");
        older.store(&vec![1]).unwrap();
        let file = File::open(&older.path).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(progress().load().unwrap(), Some(vec![1]));

        for value in [2, 1] {
            assert_eq!(note().load().unwrap(), Some(vec![value]));
            note().remove().unwrap();
        }
        assert_eq!(note().load().unwrap(), None);
    }

    #[test]
    fn format_1_is_read_and_nothing_else_is_mistaken_for_it() {
        let home = tempfile::tempdir().unwrap();
        let ours = checkpoint(home.path(), "a");
        let load = |text: &str| {
            fs::write(&ours.path, text).unwrap();
            ours.load().map_err(|error| error.to_string())
        };
        let golden = include_str!("../../tests/fixtures/formats/checkpoint-1.json");
        assert_eq!(load(golden), Ok(Some(vec![4, 7])));
        assert!(
            load(&golden.replace("[4,", "[5,"))
                .unwrap_err()
                .contains("damaged")
        );
        File::create(&ours.path).unwrap().set_len(1 << 30).unwrap();
        assert!(format!("{:#}", ours.load().unwrap_err()).contains("limit of 256 MiB"));
        fs::write(&ours.path, format!("\"{}\"", "x".repeat(9999))).unwrap();
        assert!(format!("{:#}", ours.load().unwrap_err()).len() < 999);
        assert!(
            load("{\"format\":2}")
                .unwrap_err()
                .contains("newer release")
        );
    }
}

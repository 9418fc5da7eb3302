use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::write::SavedColumn;
use super::*;
use crate::record::StateDir;
use crate::suspects::error_log::{LogLocation, parse};
use crate::table::{Cell, Row, TableName};

const GOLDEN: &[u8] = include_bytes!("../../../tests/fixtures/formats/saved-1.rows");

fn write(id: &[u8]) -> SavedWrite {
    let row = |cell| Some(Row::from_cells([Cell::Value(id), cell]));
    let column = |name: &str, declared_type: &str, charset: Option<&str>| SavedColumn {
        name: name.into(),
        declared_type: declared_type.into(),
        charset: charset.map(Into::into),
    };
    let error = "Could not execute Update_rows event on table d.t; Can't find record in 't', \
        Error_code: 1032; handler error X; the event's source log bin.000002, end_log_pos 543";
    let changes = [
        (None, row(Cell::Value(b"\n\0\xff"))),
        (row(Cell::Null), row(Cell::Value(b""))),
        (row(Cell::Unknown), None),
    ];
    SavedWrite {
        time: "2026-12-25T11:00:00Z".parse().unwrap(),
        errors: vec![parse(error, 1032, "east")],
        tables: vec![SavedTable {
            local: Vec::new(),
            name: TableName::new("d", "t"),
            columns: vec![
                column("id", "int", None),
                column("v", "text", Some("latin1")),
            ],
            key: vec![0],
            changes: changes.map(|(old, new)| SavedChange { old, new }).into(),
        }],
    }
}

fn start(directory: &Path) -> SavedRows {
    let scope = ChannelId::new("replica", "east");
    SavedRows::new(&StateDir::new(directory), &scope, WriteTarget::Local)
}

fn read(path: &Path) -> anyhow::Result<Vec<(SavedWrite, WriteResult)>> {
    let Some(run) = RunFile::open(path)? else {
        return Ok(Vec::new());
    };
    let mut writes: Vec<_> = run.newest_first()?.collect::<anyhow::Result<_>>()?;
    let origin: LogLocation = write(b"").errors[0].origin.clone();
    for (write, _) in &mut writes {
        write.errors[0].origin = origin.clone();
    }
    Ok(writes)
}

fn three_writes() -> [(SavedWrite, WriteResult); 3] {
    [
        (write(b"3"), WriteResult::Unknown),
        (write(b"2"), WriteResult::RolledBack),
        (write(b"1"), WriteResult::Committed),
    ]
}

#[test]
fn writes_come_back_newest_first_with_their_fate() {
    let home = tempfile::tempdir().unwrap();
    let directory = home.path().join("state");
    let mut saved = start(&directory);
    assert!(
        RunFile::list(&StateDir::new(&directory))
            .unwrap()
            .is_empty()
    );
    assert!(!directory.exists() && saved.path().is_none());

    saved.save(&write(b"1")).unwrap();
    saved.committed();
    saved.save(&write(b"2")).unwrap();
    saved.rolled_back();
    saved.save(&write(b"3")).unwrap();

    let path = saved.path().unwrap();
    assert_eq!(RunFile::list(&StateDir::new(&directory)).unwrap(), [path]);
    assert_eq!(read(path).unwrap(), three_writes());
    let run = RunFile::open(path).unwrap().unwrap();
    assert_eq!(
        (&run.header.run, run.summary().unwrap().rows),
        (saved.run(), 6)
    );
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&directory), mode(path)), (0o700, 0o600));
}

#[test]
fn format_1_is_still_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, GOLDEN).unwrap();
    assert_eq!(read(file.path()).unwrap(), three_writes());
    let header = RunFile::open(file.path()).unwrap().unwrap().header;
    assert_eq!(header.scope, ChannelId::new("replica", "east"));
    assert_eq!(header.target, WriteTarget::Local);
}

#[test]
fn format_2_is_read() {
    let mut keyless = write(b"1");
    let copies = Row::from_cells([Cell::Value(b"1"), Cell::Unknown, Cell::Value(b"3")]);
    let table = &mut keyless.tables[0];
    (table.key, table.local) = (Vec::new(), vec![1]);
    table.changes[0].new = Some(copies);
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/saved-2.rows");
    assert_eq!(read(&sample).unwrap(), [(keyless, WriteResult::Committed)]);
}

#[test]
fn a_file_torn_at_any_byte_keeps_its_whole_writes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut counts = Vec::new();
    for cut in 0..=GOLDEN.len() {
        fs::write(&file, &GOLDEN[..cut]).unwrap();
        counts.push(read(file.path()).unwrap().len());
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3]);

    fs::write(&file, [GOLDEN, &[0; 100]].concat()).unwrap();
    assert_eq!(read(file.path()).unwrap(), three_writes());
}

#[test]
fn damage_before_the_end_is_never_taken_for_a_torn_tail() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for at in 0..GOLDEN.len() / 2 {
        let mut damaged = GOLDEN.to_vec();
        damaged[at] ^= 0x40;
        fs::write(&file, damaged).unwrap();
        assert!(read(file.path()).is_err(), "byte {at}");
    }
}

#[test]
fn a_failed_write_leaves_the_file_as_it_was() {
    let home = tempfile::tempdir().unwrap();
    let mut saved = start(home.path());
    saved.save(&write(b"1")).unwrap();
    let full = saved.append(&[7; 5000], |_| Err(io::ErrorKind::StorageFull.into()));
    assert!(full.is_err());
    saved.save(&write(b"2")).unwrap();
    let path = saved.path().unwrap();
    assert_eq!(read(path).unwrap().len(), 2);
    assert!(path.metadata().unwrap().len() < 5000);
}

#[test]
fn a_run_whose_file_was_archived_starts_it_again() {
    let home = tempfile::tempdir().unwrap();
    let mut saved = start(home.path());
    saved.save(&write(b"1")).unwrap();
    fs::remove_file(saved.path().unwrap()).unwrap();
    saved.save(&write(b"2")).unwrap();
    assert_eq!(
        read(saved.path().unwrap()).unwrap(),
        [(write(b"2"), WriteResult::Unknown)]
    );
}

use std::hint::black_box;
use std::io::{self, BufReader};

use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::{Event, EventData};
use mysql_common::binlog::{BinlogFile, EventStreamReader};
use peers::{Counts, input};

fn main() -> io::Result<()> {
    let input = BufReader::with_capacity(128 * 1024, input());
    let (mut file, mut counts) = (
        BinlogFile::new(BinlogVersion::Version4, input)?,
        Counts::default(),
    );
    while let Some(event) = file.next().transpose()? {
        if let (Some(stored), Ok(Some(algorithm))) =
            (event.checksum(), event.footer().get_checksum_alg())
        {
            assert_eq!(u32::from_le_bytes(stored), event.calc_checksum(algorithm));
        }
        decode(&event, file.reader_mut(), &mut counts)?;
    }
    counts.print();
    Ok(())
}

fn decode(event: &Event, reader: &mut EventStreamReader, counts: &mut Counts) -> io::Result<()> {
    match event.read_data()? {
        Some(EventData::RowsEvent(rows)) => {
            let table = reader.get_tme(rows.table_id());
            for row in rows.rows(table.expect("a table map came first")) {
                match black_box(row?) {
                    (None, _) => counts.inserts += 1,
                    (_, None) => counts.deletes += 1,
                    _ => counts.updates += 1,
                }
            }
        }
        Some(EventData::TransactionPayloadEvent(payload)) => {
            let mut events = payload.decompressed()?;
            while let Some(inner) = reader.read_decompressed(&mut events)? {
                decode(&inner, reader, counts)?;
            }
        }
        _ => {}
    }
    Ok(())
}

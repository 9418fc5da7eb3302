use std::hint::black_box;
use std::io::{self, BufReader};

use mysql_common::binlog::BinlogFile;
use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::EventData;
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
        let Some(EventData::RowsEvent(rows)) = event.read_data()? else {
            continue;
        };
        let table = file
            .reader()
            .get_tme(rows.table_id())
            .expect("a table map came first");
        for row in rows.rows(table) {
            match black_box(row?) {
                (None, _) => counts.inserts += 1,
                (_, None) => counts.deletes += 1,
                _ => counts.updates += 1,
            }
        }
    }
    counts.print();
    Ok(())
}

//! Has a real server write the binlogs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sandbox::{Server, Version};

#[derive(Clone, Copy)]
pub enum Workload {
    /// Small transactions of one-row events: the cost per event.
    Oltp,
    /// Multi-row events on a narrow table of integers: the cost per row.
    Bulk,
    /// Eighteen mixed columns: the cost per value.
    Wide,
    /// The same as MySQL's compressed transactions: the cost of zstd.
    Zstd,
}

impl Workload {
    pub const ALL: [Self; 4] = [Self::Oltp, Self::Bulk, Self::Wide, Self::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Oltp => "oltp",
            Self::Bulk => "bulk",
            Self::Wide => "wide",
            Self::Zstd => "zstd",
        }
    }

    pub fn can_be_written_by(self, version: Version) -> bool {
        !matches!(self, Self::Zstd) || version.is_modern_mysql()
    }

    /// Writes at least `bytes` to a binlog of their own, which is closed and the last but one.
    /// Compressed, a quarter of that holds about as many rows. `Zstd` comes after `Wide`.
    pub fn write(self, server: &Server, mut bytes: u64) -> Result<PathBuf> {
        match self {
            Self::Oltp => sysbench(server, "prepare")?,
            Self::Bulk => server.run(format!("{BULK_TABLE}; {}", numbers("bulk_numbers", 10_000))),
            Self::Wide => server.run(format!("{WIDE_TABLE}; {}", numbers("wide_numbers", 1000))),
            Self::Zstd => server.run("TRUNCATE wide"),
        }
        server.rotate_binlog();
        let mut session = server.session();
        if let Self::Zstd = self {
            session.run("SET binlog_transaction_compression = ON");
            bytes /= 4;
        }
        let mut round = 0;
        while server.binlog_position().offset < bytes {
            match self {
                Self::Oltp => sysbench(server, "run")?,
                Self::Bulk => session.run(format!("SET @base = {round} * 10000; {BULK_ROUND}")),
                Self::Wide | Self::Zstd => {
                    session.run(format!("SET @base = {round} * 1000; {WIDE_ROUND}"))
                }
            }
            round += 1;
        }
        let file = server.binlogs().pop().context("the server has no binlog")?;
        server.rotate_binlog();
        Ok(file)
    }
}

fn sysbench(server: &Server, step: &str) -> Result<()> {
    crate::sysbench::run(server, 10_000, &["--events=1000", "--time=0", step])
}

fn numbers(table: &str, count: u32) -> String {
    let rows: Vec<_> = (0..count).map(|number| format!("({number})")).collect();
    format!(
        "CREATE TABLE {table} (n INT PRIMARY KEY); INSERT INTO {table} VALUES {}",
        rows.join(",")
    )
}

const BULK_TABLE: &str = "CREATE TABLE bulk (id BIGINT PRIMARY KEY, a INT NOT NULL, b INT NOT NULL, c SMALLINT NOT NULL)";

const BULK_ROUND: &str = "
    INSERT INTO bulk SELECT @base + n, CRC32(@base + n) >> 1, n * 31, n % 1000 FROM bulk_numbers;
    UPDATE bulk SET b = b + 1 WHERE id >= @base + 5000;
    DELETE FROM bulk WHERE id >= @base + 1000";

/// It has no VARBINARY, which `mysql_cdc` takes for UTF-8 and fails on.
const WIDE_TABLE: &str = "
    CREATE TABLE wide (
        id BIGINT PRIMARY KEY, account INT NOT NULL, flag TINYINT, quantity SMALLINT,
        price DECIMAL(12, 2), rate DECIMAL(20, 8), weight FLOAT, score DOUBLE,
        day DATE, created DATETIME(6), updated TIMESTAMP(3) NULL, duration TIME,
        code CHAR(12), name VARCHAR(80), state ENUM('new', 'paid', 'sent'), note TEXT,
        digest TINYBLOB, attributes JSON)";

/// One row in five has a NULL.
const WIDE_ROUND: &str = "
    INSERT INTO wide
    SELECT id, h >> 8, h % 2, h % 500, h % 1000000 / 100, h / 7, h / 1e3, h / 3e0,
        DATE'2020-01-01' + INTERVAL h % 2000 DAY, TIMESTAMP'2024-01-01 00:00:00' + INTERVAL h * 7919 MICROSECOND,
        FROM_UNIXTIME(1700000000 + h / 1000), SEC_TO_TIME(h % 86400),
        LEFT(SHA2(h, 256), 12), CONCAT('customer ', LEFT(SHA2(id, 256), 8 + h % 30)), 1 + h % 3,
        IF(h % 5 = 0, NULL, REPEAT('lorem ipsum ', 1 + h % 12)), UNHEX(LEFT(SHA2(h, 256), 32)),
        JSON_OBJECT('colour', 'green', 'size', h % 50, 'tags', JSON_ARRAY('a', 'b'))
    FROM (SELECT @base + n AS id, CRC32(@base + n) AS h FROM wide_numbers) AS seeds;
    UPDATE wide SET quantity = quantity + 1, state = 'sent' WHERE id >= @base + 500;
    DELETE FROM wide WHERE id >= @base + 100";

//! Relates the times in the replica's log to those in the source's binlog.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::error_log::LogTime;
use crate::connection::{Sql, SqlError};
use crate::server::Pair;

#[derive(Clone, Debug)]
pub struct Clocks {
    /// The zone of the times in MariaDB's log: its host's, at today's offset.
    pub log_zone: TimeZone,
    /// Seconds by which the source's clock is ahead of the replica's.
    pub source_ahead: i64,
    /// Seconds by which daylight saving time has put that zone ahead.
    daylight_saving: i64,
}

impl Clocks {
    pub async fn read(pair: &mut Pair) -> Result<Self, SqlError> {
        let on_replica = now(&mut pair.replica).await?;
        let source_ahead = (now(&mut pair.source).await? - on_replica).round() as i64;

        let offsets = [0, 3, 6, 9].map(|months| {
            let then = format!("UTC_TIMESTAMP() - INTERVAL {months} MONTH");
            format!("TIMESTAMPDIFF(SECOND, {then}, CONVERT_TZ({then}, '+00:00', 'SYSTEM'))")
        });
        let query = format!("SELECT {}, LEAST({})", offsets[0], offsets.join(","));
        let row = pair.replica.row(&query).await?;
        let offset = |column| Offset::from_seconds(row.parse(column)?).ok();
        let (today, least) = offset(0)
            .zip(offset(1))
            .ok_or_else(|| SqlError::unexpected(pair.replica.endpoint(), "no time zone offset"))?;
        Ok(Self {
            log_zone: TimeZone::fixed(today),
            source_ahead,
            daylight_saving: (today.seconds() - least.seconds()).into(),
        })
    }

    /// The latest time, on the source's clock, at which an error can have happened.
    pub(super) fn latest(&self, time: LogTime) -> i64 {
        const ROUNDING: i64 = 1;
        let instant = time.instant(&self.log_zone);
        // Daylight saving time may have begun since an older record was written.
        let is_old = Timestamp::now().duration_since(instant) > SignedDuration::from_mins(30);
        let shift = match time {
            LogTime::Local(_) if is_old => self.daylight_saving,
            _ => 0,
        };
        instant.as_second() + self.source_ahead + shift + ROUNDING
    }
}

async fn now(sql: &mut Sql) -> Result<f64, SqlError> {
    let row = sql.row("SELECT UNIX_TIMESTAMP(NOW(6))").await?;
    Ok(row.parse(0).unwrap_or_default())
}

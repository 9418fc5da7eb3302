//! What each type of event does to the decoder.

use std::sync::Arc;

use super::transactions::{Role, Transactions};
use super::{Decoder, Origin, offsets};
use crate::ErrorKind::{self, Malformed};
use crate::event::statement::Parts;
use crate::event::{Kind, Rare, checksum, control, gtid};
use crate::rows::RowsType;
use crate::{
    EventType, FormatDescription, Gtid, Header, MySqlGtidSet, Outcome, Position, RowsEvent,
    Statement,
};

const BAD_GTID: ErrorKind = Malformed("GTID event");
const BAD_STATEMENT: ErrorKind = Malformed("statement event");

impl Decoder {
    /// Tests the commonest types one by one, as the indirect jump of one large `match` costs more.
    #[inline(always)]
    pub(super) fn dispatch(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        if self.format.is_none() {
            return self.before_format();
        }
        if event.header.event_type == EventType::TABLE_MAP {
            let table = self.tables.announce(event.data())?;
            RowsEvent::point_at(&mut event.rows, table, &event.file);
            return Ok(Kind::TableMap);
        }
        if let Some(rows_type) = RowsType::of(event.header.event_type) {
            return self.rows(rows_type);
        }
        match event.header.event_type {
            EventType::XID => Ok(self.end(Outcome::Commit)),
            EventType::QUERY => self.statement(),
            EventType::GTID => {
                let gtid = gtid::mysql(event.data()).ok_or(BAD_GTID)?;
                Ok(self.begin(Some(Gtid::MySql(gtid)), Transactions::Undecided))
            }
            _ => self.frequent_on_some_servers(),
        }
    }

    #[inline(never)]
    fn frequent_on_some_servers(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        match event.header.event_type {
            EventType::ANONYMOUS_GTID => Ok(self.begin(None, Transactions::Undecided)),
            EventType::MARIADB_GTID => {
                let parsed = gtid::mariadb(event.header.server_id, event.data());
                let (gtid, state) = match parsed.ok_or(BAD_GTID)? {
                    (gtid, true) => (gtid, Transactions::Undecided),
                    (gtid, false) => (gtid, Transactions::Block),
                };
                Ok(self.begin(Some(Gtid::MariaDb(gtid)), state))
            }
            EventType::ANNOTATE_ROWS | EventType::ROWS_QUERY => Ok(Kind::Annotation),
            _ => self.infrequent(),
        }
    }

    #[cold]
    fn before_format(&mut self) -> Result<Kind, ErrorKind> {
        match (self.event.header.event_type, self.origin) {
            (EventType::FORMAT_DESCRIPTION, _) => self.format_description(),
            (EventType::ROTATE | EventType::HEARTBEAT | EventType::HEARTBEAT_V2, Origin::Dump) => {
                // Nothing has said yet whether there are checksums, so only a match can.
                self.event.has_checksum = checksum::verify(self.event.raw()).is_ok();
                self.infrequent()
            }
            _ => Err(Malformed("log: it does not open with a format description")),
        }
    }

    #[inline(never)]
    fn infrequent(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        match event.header.event_type {
            EventType::TAGGED_GTID => {
                let gtid = gtid::tagged(event.data()).ok_or(BAD_GTID)?;
                Ok(self.begin(Some(Gtid::MySql(gtid)), Transactions::Undecided))
            }
            EventType::XA_PREPARE => {
                let outcome = Outcome::from_xa_prepare(event.data());
                Ok(self.end(outcome.ok_or(Malformed("XA prepare event"))?))
            }
            EventType::EXECUTE_LOAD_QUERY => self.statement(),
            EventType::COMPRESSED_QUERY => self.compressed_statement(),
            EventType::INTVAR
            | EventType::RAND
            | EventType::USER_VAR
            | EventType::BEGIN_LOAD_QUERY => {
                self.transactions.join(event);
                Ok(Kind::Other)
            }
            EventType::INCIDENT => {
                let message = control::incident(event.data()).ok_or(Malformed("incident"))?;
                self.transactions.standalone(event);
                Ok(self.rare(Rare::Incident(message)))
            }
            EventType::TRANSACTION_PAYLOAD | EventType::FORMAT_DESCRIPTION | EventType::ROTATE
                if event.is_inner =>
            {
                Err(Malformed("compressed transaction"))
            }
            EventType::TRANSACTION_PAYLOAD => {
                self.payload.open(event.buffer.slice_ref(event.data()))?;
                self.transactions.join(event);
                self.set_batch_aside();
                Ok(Kind::Payload)
            }
            EventType::FORMAT_DESCRIPTION => self.format_description(),
            EventType::ROTATE => self.rotate(),
            EventType::HEARTBEAT | EventType::HEARTBEAT_V2 => self.heartbeat(),
            // MySQL 5.6 leaves the event empty while GTIDs are off.
            EventType::PREVIOUS_GTIDS if event.data().is_empty() => Ok(Kind::Other),
            EventType::PREVIOUS_GTIDS => {
                let set = MySqlGtidSet::decode(event.data()).ok_or(Malformed("GTID set"))?;
                Ok(self.rare(Rare::PreviousGtids(set)))
            }
            EventType::GTID_LIST => {
                let list = gtid::mariadb_list(event.data()).ok_or(Malformed("GTID list"))?;
                Ok(self.rare(Rare::GtidList(list)))
            }
            // A source decrypts what it sends, but still sends this event.
            EventType::START_ENCRYPTION if self.origin == Origin::File => Err(ErrorKind::Encrypted),
            EventType::START_ENCRYPTION
            | EventType::STOP
            | EventType::APPEND_BLOCK
            | EventType::DELETE_FILE
            | EventType::IGNORABLE
            | EventType::TRANSACTION_CONTEXT
            | EventType::VIEW_CHANGE
            | EventType::BINLOG_CHECKPOINT => Ok(Kind::Other),
            _ if event.header.flags & Header::IGNORABLE != 0 => Ok(Kind::Other),
            EventType(code) => Err(ErrorKind::UnknownEvent(code)),
        }
    }

    fn rare(&mut self, rare: Rare) -> Kind {
        self.event.rare = Some(rare);
        Kind::Rare
    }

    #[inline(always)]
    fn begin(&mut self, gtid: Option<Gtid>, state: Transactions) -> Kind {
        self.tables.end_statement();
        self.transactions.begin(&mut self.event, gtid, state);
        Kind::Boundary
    }

    #[inline(always)]
    fn end(&mut self, outcome: Outcome) -> Kind {
        self.tables.end_statement();
        self.transactions.end(&mut self.event, outcome);
        Kind::Boundary
    }

    #[inline(always)]
    fn rows(&mut self, rows_type: RowsType) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        let head = rows_type
            .parse(event.data())
            .ok_or(Malformed("rows event"))?;
        if head.is_placeholder() {
            self.tables.end_statement();
            return Ok(Kind::Other);
        }
        let table = self.tables.get(head.table_id)?;
        if head.columns > table.columns().len() {
            return Err(Malformed("rows event: more columns than its table map"));
        }

        let data_start = event.raw.start + Header::SIZE;
        let (bitmaps, images) = (head.bitmaps.clone(), head.images.clone());
        let rows = RowsEvent::point_at(&mut event.rows, table, &event.file);
        if rows_type.is_compressed {
            let data = &event.buffer[data_start..];
            rows.release();
            self.inflated.extend_from_slice(&data[bitmaps.clone()]);
            self.inflater
                .expand(&data[images], self.limit, &mut self.inflated)?;
            let inflated = self.inflated.split().freeze();
            rows.load(&head, &inflated, 0..inflated.len(), event.span.clone());
        } else {
            let range = data_start + bitmaps.start..data_start + images.end;
            rows.load(&head, &event.buffer, range, event.span.clone());
        }
        if rows.ends_statement() {
            self.tables.end_statement();
        }
        Ok(Kind::Rows)
    }

    #[inline(always)]
    fn statement(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        let (event_type, data) = (event.header.event_type, event.data());
        let role = Role::of(Parts::split(event_type, data).ok_or(BAD_STATEMENT)?.text)?;
        if matches!(role, Role::Work) {
            Statement::parse(event_type, data).ok_or(BAD_STATEMENT)?;
        }
        Ok(self.transactions.statement(event, role))
    }

    fn compressed_statement(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        let packed = Statement::parse(event.header.event_type, event.data());
        let packed = packed.ok_or(BAD_STATEMENT)?.text;
        self.inflater
            .expand(packed, self.limit, &mut self.inflated)?;
        let text = self.inflated.split().freeze();
        Ok(match self.transactions.statement(event, Role::of(&text)?) {
            Kind::Statement => self.rare(Rare::ExpandedStatement(text)),
            kind => kind,
        })
    }

    fn format_description(&mut self) -> Result<Kind, ErrorKind> {
        let (format, has_checksum) = FormatDescription::parse(self.event.raw())?;
        self.tables.set_dialect(format.map_dialect());
        // A server that has just started never finishes what it was writing when it crashed.
        if format.created != 0 {
            (self.transactions, self.event.transaction) = (Transactions::Between, None);
            self.tables.end_statement();
        }
        self.event.has_checksum = has_checksum;
        self.checksums = format.checksums;
        let format = self.format.insert(Arc::new(format)).clone();
        Ok(self.rare(Rare::Format(format)))
    }

    fn rotate(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        let (file, offset) = control::rotate(event.data()).ok_or(Malformed("rotate event"))?;
        let position = Position::new(file, offset);
        if self.origin == Origin::Dump {
            self.position = position.clone();
            if event.span.is_empty() {
                (event.file, event.span) = (position.file.clone(), offset..offset);
            }
        }
        Ok(self.rare(Rare::Rotate(position)))
    }

    fn heartbeat(&mut self) -> Result<Kind, ErrorKind> {
        let event = &mut self.event;
        let parsed = control::heartbeat(&event.header, event.data());
        let (file, offset) = parsed.ok_or(Malformed("heartbeat"))?;
        if self.origin == Origin::File || file != &*self.position.file {
            let position = Position::new(file, offset.unwrap_or(event.header.log_pos.into()));
            return Ok(self.rare(Rare::Heartbeat(position)));
        }
        let known = self.position.offset;
        let offset = offset.unwrap_or_else(|| match event.header.log_pos {
            0 => known,
            low_bits => offsets::widen(low_bits, known),
        });
        self.position.offset = known.max(offset);
        event.span = self.position.offset..self.position.offset;
        Ok(self.rare(Rare::Heartbeat(self.position.clone())))
    }
}

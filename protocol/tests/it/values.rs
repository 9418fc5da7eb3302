//! Stored bytes whose meaning follows from the formats, and the text they give.

use st_replication_protocol::{Date, DateTime, Decimal, Int, Json, JsonValue, Time, Timestamp};

#[test]
fn an_integer_takes_its_sign_from_its_own_width() {
    let medium = Int::new(9_000_000, 3);
    assert_eq!(
        (medium.unsigned(), medium.signed()),
        (9_000_000, -7_777_216)
    );
    let big = Int::new(u64::MAX - 1, 8);
    assert_eq!((big.unsigned(), big.signed()), (u64::MAX - 1, -2));
}

#[test]
fn decimals_have_their_documented_form() {
    let stored = [0x81, 0x0d, 0xfb, 0x38, 0xd2, 0x04, 0xd2];
    assert_eq!(Decimal::encode("1234567890.1234", 14, 4).unwrap(), stored);
    let negated = stored.map(|byte| !byte);
    let negative = Decimal::new(&negated, 14, 4).unwrap();
    assert_eq!(negative.to_string(), "-1234567890.1234");
    assert_eq!(negative.unscaled(), Some(-12_345_678_901_234));
    for text in ["", "-", ".5", "1.234", "100", "1e1", "1.é"] {
        assert!(Decimal::encode(text, 4, 2).is_err(), "{text}");
    }
}

#[test]
fn timestamps_are_read_and_printed_in_utc() {
    for (seconds, text) in [
        (0, "0000-00-00 00:00:00"),
        (1, "1970-01-01 00:00:01"),
        (951_782_400, "2000-02-29 00:00:00"),
        (1_698_539_400, "2023-10-29 00:30:00"),
        (4_107_542_400, "2100-03-01 00:00:00"),
        (u32::MAX, "2106-02-07 06:28:15"),
    ] {
        let timestamp = Timestamp {
            seconds,
            ..Timestamp::default()
        };
        assert_eq!(timestamp.to_string(), text);
        assert_eq!(text.parse(), Ok(timestamp));
    }
}

#[test]
fn text_out_of_range_is_refused() {
    assert!("2021-13-01".parse::<Date>().is_err());
    assert!("839:00:00".parse::<Time>().is_err() && "1:2:3.1234567".parse::<Time>().is_err());
    assert!("2021-01-01 24:00:00".parse::<DateTime>().is_err());
    for text in [
        "1969-12-31 23:59:59",
        "2021-02-30 00:00:00",
        "2107-01-01 00:00:00",
    ] {
        assert!(text.parse::<Timestamp>().is_err(), "{text}");
    }
}

#[test]
fn json_is_built_and_printed_with_its_types() {
    let half = Decimal::encode("0.50", 3, 2).unwrap();
    let long = "y".repeat(70_000);
    let leaves = [
        JsonValue::Null,
        JsonValue::Int(-70_000),
        JsonValue::UInt(u64::MAX),
        JsonValue::Double(1.0),
        JsonValue::Double(-1.5e-7),
        JsonValue::Double(1e15),
        JsonValue::Decimal(Decimal::new(&half, 3, 2).unwrap()),
        JsonValue::Date("2020-02-29".parse().unwrap()),
        JsonValue::Time("-1:02:03.5".parse().unwrap()),
        JsonValue::Opaque {
            type_code: 15,
            bytes: b"\0\xff",
        },
        JsonValue::String(b"a\"\n\x1b"),
    ]
    .map(JsonValue::to_binary);
    let array = Json::array(&leaves.each_ref().map(|leaf| Json::new(leaf))).unwrap();
    let string = JsonValue::String(long.as_bytes()).to_binary();
    let members = [(&b"aa"[..], &string), (b"z", &array), (b"n", &leaves[1])];
    let object = Json::object(&members.map(|(key, value)| (key, Json::new(value)))).unwrap();

    let root = Json::new(&object).root().unwrap();
    let array = r#"[null, -70000, 18446744073709551615, 1.0, -0.00000015, 1e15, 0.50, "2020-02-29", "-01:02:03.500000", "base64:type15:AP8=", "a\"\n\u001b"]"#;
    assert_eq!(
        root.to_string(),
        format!(r#"{{"n": -70000, "z": {array}, "aa": "{long}"}}"#)
    );
    assert_eq!(root.to_binary(), object);
}

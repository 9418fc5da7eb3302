//! The character set behind a collation id, which is all that a binlog gives.

use super::Charset;

/// MariaDB numbers a NO PAD collation this far above its padding twin.
const NO_PAD: u16 = 1024;

impl Charset {
    pub fn of_collation(collation: u16) -> Option<Self> {
        Some(Self::named(match collation {
            45 | 46 | 224..=247 | 255..=323 | 608..=639 | 2304..=2559 => "utf8mb4",
            33 | 76 | 83 | 192..=215 | 223 | 576..=607 | 2048..=2303 => "utf8mb3",
            35 | 90 | 128..=151 | 159 | 640..=671 | 2560..=2815 => "ucs2",
            54 | 55 | 101..=124 | 672..=703 | 2816..=3071 => "utf16",
            60 | 61 | 160..=183 | 736..=767 | 3072..=3327 => "utf32",
            56 | 62 => "utf16le",
            63 => "binary",
            11 | 65 => "ascii",
            5 | 8 | 15 | 31 | 47..=49 | 94 => "latin1",
            2 | 9 | 21 | 27 | 77 => "latin2",
            30 | 78 => "latin5",
            20 | 41 | 42 | 79 => "latin7",
            26 | 34 | 44 | 66 | 99 => "cp1250",
            14 | 23 | 50..=52 => "cp1251",
            57 | 67 => "cp1256",
            29 | 58 | 59 => "cp1257",
            4 | 80 => "cp850",
            40 | 81 => "cp852",
            36 | 68 => "cp866",
            7 | 74 => "koi8r",
            22 | 75 => "koi8u",
            25 | 70 => "greek",
            16 | 71 => "hebrew",
            18 | 89 => "tis620",
            32 | 64 => "armscii8",
            92 | 93 => "geostd8",
            37 | 73 => "keybcs2",
            38 | 43 => "macce",
            39 | 53 => "macroman",
            3 | 69 => "dec8",
            6 | 72 => "hp8",
            10 | 82 => "swe7",
            1 | 84 => "big5",
            24 | 86 => "gb2312",
            28 | 87 => "gbk",
            248..=250 => "gb18030",
            13 | 88 => "sjis",
            95 | 96 => "cp932",
            12 | 91 => "ujis",
            97 | 98 => "eucjpms",
            19 | 85 => "euckr",
            NO_PAD..2048 => return Self::of_collation(collation - NO_PAD),
            _ => return None,
        }))
    }
}
